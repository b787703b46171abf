#include "sandbox/guest/session/stages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

namespace baton::guest::session {
namespace {

// Python seeks in a script that declares another encoding than UTF-8, in one of its first two lines.
bool CanComeThroughPipe(std::string_view code) {
  const size_t first_end = std::min(code.find('\n'), code.size());
  const std::string_view head = code.substr(0, code.find('\n', first_end + 1));
  for (const std::string_view key : {"coding:", "coding="}) {
    for (size_t at = head.find(key); at != std::string_view::npos; at = head.find(key, at + 1)) {
      const size_t value = std::min(head.find_first_not_of(" \t", at + key.size()), head.size());
      if (!head.substr(value).starts_with("utf-8")) return false;
    }
  }
  return true;
}

// While it starts, Python looks into the workspace only if a variable tells it to.
bool MayAffectStartUp(const ChangeFile& change, const std::vector<std::string>& environment) {
  const auto may_lead_there = [](const std::string& variable) {
    return variable.starts_with("PYTHONPATH=") || variable.find(kWorkspace) != std::string::npos;
  };
  return !change.path.starts_with(std::string(kWorkspace) + '/') || change.kind == ChangeFile::Kind::kSymlink ||
         std::ranges::any_of(environment, may_lead_there);
}

}  // namespace

// A file, as with `program <input`. The interpreter has it before there is anything in it.
int Stages::Input() {
  if (!input_.valid()) input_.Reset(::memfd_create("input", MFD_CLOEXEC));
  return input_.get();
}

bool Stages::Fail(Failure failure) {
  node_.Send(failure);
  return false;
}

bool Stages::Handle(const wire::Frame& frame) {
  if (const auto stage = frame.As<RunStage>()) return Run(*stage);
  if (const auto change = frame.As<ChangeFile>()) {
    Change(*change);
    return file_error_ == 0 || Fail({Failure::Step::kFile, file_error_});
  }
  if (const auto piece = frame.As<Piece>()) {
    const bool written =
        ::lseek(Input(), 0, SEEK_END) >= 0 && WriteBytes(Input(), piece->bytes) && ::lseek(Input(), 0, SEEK_SET) == 0;
    return written || Fail({Failure::Step::kFile, errno});
  }
  const auto warm_up = frame.As<WarmUp>();
  if (!warm_up || warm_up->argv.empty()) return false;
  const std::optional<Failure> failure = Warm(*warm_up);
  return failure ? Fail(*failure) : node_.Send(Done{});
}

std::optional<Failure> Stages::Warm(const WarmUp& request) {
  const char* script = request.argv.back().c_str();
  ::unlink(script);
  if (::mkfifo(script, 0600) != 0) return Failure{Failure::Step::kFile, errno};
  if (const auto failure = program_.emplace(surroundings_).Start({.argv = request.argv}, Input())) return failure;
  // No event tells that a reader waits at a FIFO, but only then does this open succeed.
  constexpr int kLookMillis = 2;
  constexpr size_t kMostPieces = 16;
  while (code_pipe_.Reset(::open(script, O_WRONLY | O_NONBLOCK | O_CLOEXEC)), !code_pipe_.valid()) {
    std::vector<pollfd> node = {{.fd = node_.fd(), .events = POLLRDHUP}};
    program_->Wait(node, true, [this](Printed early) { printed_at_start_.push_back(std::move(early)); }, kLookMillis);
    if (program_->ended() || node[0].revents != 0 || printed_at_start_.size() > kMostPieces) {
      DismissInterpreter();  // The call starts another, and sees for itself what is wrong.
      break;
    }
  }
  ::unlink(script);
  return std::nullopt;
}

void Stages::DismissInterpreter() {
  program_.reset();
  code_pipe_.Reset();
  printed_at_start_.clear();
}

void Stages::Change(const ChangeFile& change) {
  if (MayAffectStartUp(change, surroundings_.environment)) DismissInterpreter();
  files_.Apply(change);
  if (!files_.TakeError().empty()) file_error_ = errno;
}

bool Stages::Run(const RunStage& request) {
  if (!request.script.empty()) {
    files_.Apply({.path = request.script, .mode = 0644, .content = request.code});
    if (!files_.TakeError().empty()) return Fail({Failure::Step::kFile, errno});
  }
  if (std::vector<pollfd> none; code_pipe_.valid()) program_->Wait(none, false, [](const Printed&) {}, 0);
  if (!code_pipe_.valid() || program_->ended() || !CanComeThroughPipe(request.code)) {
    DismissInterpreter();
    const int input = request.reads_input ? Input() : -1;
    if (const auto failure = program_.emplace(surroundings_).Start({.argv = request.argv}, input))
      return Fail(*failure);
  }
  program_->StartClock(request.timeout_millis);

  std::array<size_t, 2> room = {kMaxStageOutputBytes, kMaxStageOutputBytes};
  const Program::Sink forward = [&](Printed printed) {
    size_t& left = room[printed.stream == Printed::Stream::kErrors];
    printed.bytes.resize(std::min(printed.bytes.size(), left));
    left -= printed.bytes.size();
    if (!printed.bytes.empty()) node_.Send(std::move(printed));
  };
  for (Printed& printed : std::exchange(printed_at_start_, {})) forward(std::move(printed));
  for (std::string_view unsent = request.code; !program_->ended();) {
    if (code_pipe_.valid()) {
      const ssize_t count = ::write(code_pipe_.get(), unsent.data(), unsent.size());
      if (count > 0) unsent.remove_prefix(count);
      if (unsent.empty() || (count < 0 && errno != EAGAIN)) code_pipe_.Reset();
    }
    std::vector<pollfd> watched = {{.fd = node_.fd(), .events = POLLRDHUP},
                                   {.fd = code_pipe_.get(), .events = POLLOUT}};
    program_->Wait(watched, true, forward);
    if (watched[0].revents != 0) return false;
  }
  code_pipe_.Reset();
  return node_.Send(*program_->ended());
}

}  // namespace baton::guest::session
