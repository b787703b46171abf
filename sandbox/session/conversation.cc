#include "sandbox/session/conversation.h"

#include <poll.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <system_error>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace baton::sandbox::session {
namespace {

absl::StatusCode CodeOf(int error) {
  switch (error) {
    case EEXIST:
    case ENOTEMPTY:
      return absl::StatusCode::kAlreadyExists;
    case EACCES:
    case EPERM:
    case EROFS:
      return absl::StatusCode::kPermissionDenied;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case ENOMEM:
    case EAGAIN:
    case EMFILE:
    case ENFILE:
      return absl::StatusCode::kResourceExhausted;
    case EIO:  // The image's store has failed.
    case ENOTCONN:
      return absl::StatusCode::kInternal;
    default:
      return absl::StatusCode::kInvalidArgument;
  }
}

absl::Status ToStatus(const Failure& failure, const Subject& subject) {
  const int error = static_cast<int>(failure.error);
  const auto explain = [&](absl::StatusCode code, const std::string& what) {
    return absl::Status(code, absl::StrCat(what, ": ", std::generic_category().message(error)));
  };
  const absl::StatusCode code = CodeOf(error);
  const absl::StatusCode start_code = code == absl::StatusCode::kPermissionDenied ? CodeOf(EINVAL) : code;
  using enum Failure::Step;
  switch (failure.step) {
    case kSession:
      return explain(absl::StatusCode::kResourceExhausted, "the sandbox has no room for another process");
    case kFind:
      if (error == ESRCH) return absl::NotFoundError("no process " + subject.name);
      return absl::ResourceExhaustedError("too many calls are waiting on process " + subject.name);
    case kFolder:
      return explain(start_code, "cannot start in the folder " + subject.folder);
    case kProgram:
      return explain(start_code, "cannot run " + subject.name);
    case kTerminal:
      if (error == ENOSPC) return absl::ResourceExhaustedError("the sandbox has no free terminal");
      return explain(absl::StatusCode::kFailedPrecondition, "there is no terminal for " + subject.name);
    case kInput:
      return absl::FailedPreconditionError("the input of process " + subject.name + " is closed");
    case kWatch:
      if (error == EOVERFLOW) return absl::ResourceExhaustedError(subject.name + " changed faster than it was watched");
      if (error == ENOSPC || error == EMFILE) {
        return absl::ResourceExhaustedError("cannot watch " + subject.name + ": a limit of fs.inotify is reached");
      }
      [[fallthrough]];
    case kFile:
      if (error == ENOENT) return absl::NotFoundError("no file " + subject.name);
      return error == ENXIO ? BadInput(subject.name, " is not a regular file") : explain(code, subject.name);
  }
  return Conversation::Garbled();
}

}  // namespace

Conversation::Conversation(std::shared_ptr<Node> node, const proto::SandboxRef& sandbox, Node::Visit visit)
    : node_(std::move(node)),
      sandbox_(sandbox),
      call_(std::move(visit.call)),
      check_reads_(std::move(visit.check_reads)),
      channel_(std::move(visit.guest)) {}

absl::StatusOr<Conversation> Conversation::Open(std::shared_ptr<Node> node, const proto::SandboxRef& sandbox) {
  ASSIGN_OR_RETURN(Node::Visit visit, node->BeginVisit(sandbox));
  return Conversation(std::move(node), sandbox, std::move(visit));
}

absl::StatusOr<bool> Conversation::IsPaused() const {
  proto::UpdateSandboxRequest no_change;
  *no_change.mutable_sandbox() = sandbox_;
  ASSIGN_OR_RETURN(const proto::SandboxInfo info, node_->Update(no_change));
  return info.paused();
}

wire::Channel::Waiter Conversation::Waiter(absl::Duration patience) {
  return [this, patience](int fd, short events) mutable {
    constexpr int kLooksPerSecond = 10;
    pollfd watched{.fd = fd, .events = events};
    for (int64_t looks = 1; gave_up_.ok(); ++looks) {
      if (::poll(&watched, 1, 1000 / kLooksPerSecond) > 0) return true;
      if (cancelled_()) gave_up_ = absl::CancelledError("the call was cancelled");
      if (looks % kLooksPerSecond != 0 || patience == absl::InfiniteDuration()) continue;
      if (!IsPaused().value_or(false)) patience -= absl::Seconds(1);
      if (patience < absl::ZeroDuration()) gave_up_ = absl::DeadlineExceededError("the sandbox is too busy to answer");
    }
    return false;
  };
}

bool Conversation::SendPieces(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size() && Send(Piece{std::string(bytes.substr(at, kPieceBytes))});) at += kPieceBytes;
  return can_send_;
}

absl::Status Conversation::ExplainEnd() const {
  ASSIGN_OR_RETURN(const bool paused, IsPaused());
  if (!paused) RETURN_IF_ERROR(node_->BeginVisit(sandbox_).status());
  return absl::AbortedError("the process that served this call was killed in the sandbox, or ran out of memory");
}

absl::StatusOr<wire::Frame> Conversation::Receive(absl::Duration patience) {
  RETURN_IF_ERROR(gave_up_);
  std::optional<wire::Frame> frame = channel_.Receive(Waiter(patience));
  if (!frame || frame->type == Failure::kType || frame->type == Ended::kType) RETURN_IF_ERROR(CheckStore());
  if (!frame) return gave_up_.ok() ? ExplainEnd() : gave_up_;
  if (const std::optional<Failure> failure = frame->As<Failure>()) return ToStatus(*failure, subject_);
  return *std::move(frame);
}

absl::Status Conversation::CheckStore() const {
  const absl::Status status = check_reads_();
  return absl::IsInternal(status) ? WithContext(status, "the image store failed during the call") : absl::OkStatus();
}

bool Conversation::IsQuiet() const {
  pollfd watched{.fd = channel_.fd(), .events = POLLIN};
  return ::poll(&watched, 1, 0) == 0;
}

bool IsPlausible(const Ended& ended) {
  return ended.exit_code >= 0 && ended.exit_code <= 255 && ended.signal >= 0 && ended.signal < NSIG && ended.nanos >= 0;
}

std::string Quoted(std::string_view bytes) { return absl::StrCat("\"", absl::CHexEscape(bytes.substr(0, 300)), "\""); }

absl::StatusOr<std::string> ToAbsolutePath(std::string_view path) {
  std::string absolute = path.starts_with('/') ? "" : guest::kWorkspace;
  if (path.size() >= PATH_MAX || absl::StrContains(path, '\0')) {
    return BadInput(Quoted(path), " is not a path: it is too long, or holds a NUL byte");
  }
  for (const std::string_view name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    if (name != ".") absl::StrAppend(&absolute, "/", name);
  }
  return absolute.empty() ? "/" : absolute;
}

}  // namespace baton::sandbox::session
