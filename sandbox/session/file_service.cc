#include "sandbox/session/file_service.h"

#include <sys/stat.h>

#include <climits>

#include "proto/sandbox_session.grpc.pb.h"
#include "sandbox/session/calls.h"

namespace baton::sandbox::session {
namespace {

using Action = UseFile::Action;

proto::FileInfo ToFileInfo(FileFacts facts) {
  proto::FileInfo info;
  info.set_path(std::move(facts.path));
  info.set_kind(S_ISREG(facts.mode)   ? proto::FileInfo::FILE
                : S_ISDIR(facts.mode) ? proto::FileInfo::FOLDER
                                      : proto::FileInfo::OTHER);
  info.set_size(facts.size);
  info.set_mode(facts.mode & ALLPERMS);
  info.set_mtime_nanos(facts.mtime_nanos);
  info.set_link_target(std::move(facts.link_target));
  return info;
}

absl::StatusOr<proto::FileInfo> ExpectFileInfo(Conversation& conversation) {
  ASSIGN_OR_RETURN(FileFacts facts, conversation.Expect<FileFacts>());
  return ToFileInfo(std::move(facts));
}

class FileService final : public proto::SandboxFiles::Service {
 public:
  explicit FileService(NodeFinder find_node) : find_node_(std::move(find_node)) {}

  grpc::Status Read(grpc::ServerContext* call, const proto::FileRef* file,
                    grpc::ServerWriter<proto::FilePiece>* caller) override {
    return ToGrpc(Download(*call, *file, *caller));
  }

  grpc::Status Write(grpc::ServerContext* call, grpc::ServerReader<proto::WriteFileRequest>* caller,
                     proto::FileInfo* reply) override {
    return Respond(Upload(*call, *caller), *reply);
  }

  grpc::Status Stat(grpc::ServerContext* call, const proto::FileRef* file, proto::FileInfo* reply) override {
    return Respond(AskAbout(*call, *file, {Action::kStat}), *reply);
  }

  grpc::Status List(grpc::ServerContext* call, const proto::ListFilesRequest* request,
                    proto::ListFilesReply* reply) override {
    return Respond(Entries(*call, *request), *reply);
  }

  grpc::Status MakeFolder(grpc::ServerContext* call, const proto::FileRef* file, proto::FileInfo* reply) override {
    return Respond(AskAbout(*call, *file, {Action::kMakeFolder}), *reply);
  }

  grpc::Status Move(grpc::ServerContext* call, const proto::MoveFileRequest* request, proto::FileInfo* reply) override {
    return Respond(AskAbout(*call, request->source(), {.action = Action::kMove, .destination = request->destination()}),
                   *reply);
  }

  grpc::Status Remove(grpc::ServerContext* call, const proto::FileRef* file, proto::SessionDone*) override {
    absl::StatusOr<Conversation> conversation = Ask(*call, *file, {Action::kRemove});
    return ToGrpc(conversation.ok() ? conversation->Expect<guest::Done>().status() : conversation.status());
  }

  grpc::Status Watch(grpc::ServerContext* call, const proto::WatchFilesRequest* request,
                     grpc::ServerWriter<proto::FileEvent>* caller) override {
    return ToGrpc(RelayChanges(*call, *request, *caller));
  }

 private:
  absl::StatusOr<Conversation> Ask(const grpc::ServerContext& call, const proto::FileRef& file, UseFile request) {
    // Elsewhere an empty path is the workspace, which a forgotten field must not destroy.
    const bool moves = request.action == Action::kMove;
    if (((moves || request.action == Action::kRemove) && file.path().empty()) ||
        (moves && request.destination.empty())) {
      return BadInput("the path is empty");
    }
    ASSIGN_OR_RETURN(request.path, ToAbsolutePath(file.path()));
    ASSIGN_OR_RETURN(request.destination, ToAbsolutePath(request.destination));
    const std::string subject = Quoted(request.path) + (moves ? " to move to " + Quoted(request.destination) : "");
    ASSIGN_OR_RETURN(Conversation conversation, Converse(find_node_, call, file.sandbox(), {subject}));
    conversation.Send(OpenSession{});
    conversation.Send(std::move(request));
    return conversation;
  }

  absl::StatusOr<proto::FileInfo> AskAbout(const grpc::ServerContext& call, const proto::FileRef& file,
                                           UseFile request) {
    ASSIGN_OR_RETURN(Conversation conversation, Ask(call, file, std::move(request)));
    return ExpectFileInfo(conversation);
  }

  absl::Status Download(const grpc::ServerContext& call, const proto::FileRef& file,
                        grpc::ServerWriter<proto::FilePiece>& caller) {
    ASSIGN_OR_RETURN(Conversation conversation, Ask(call, file, {.action = Action::kRead, .bound = INT64_MAX}));
    return conversation.ExpectMany<Piece>([&](Piece piece) {
      proto::FilePiece reply;
      reply.set_content(std::move(piece.bytes));
      return Emit(caller, reply);
    });
  }

  absl::StatusOr<proto::FileInfo> Upload(const grpc::ServerContext& call,
                                         grpc::ServerReader<proto::WriteFileRequest>& caller) {
    proto::WriteFileRequest request;
    if (!caller.Read(&request)) return BadInput("no message names the file");
    ASSIGN_OR_RETURN(Conversation conversation, Ask(call, request.file(), {Action::kWrite}));
    while (conversation.SendPieces(request.content()) && conversation.IsQuiet() && caller.Read(&request)) {
    }
    if (call.IsCancelled()) return absl::CancelledError("the caller has gone");
    conversation.Send(guest::Done{});
    return ExpectFileInfo(conversation);
  }

  absl::StatusOr<proto::ListFilesReply> Entries(const grpc::ServerContext& call,
                                                const proto::ListFilesRequest& request) {
    ASSIGN_OR_RETURN(Conversation conversation,
                     Ask(call, request.folder(), {.action = Action::kList, .bound = request.depth()}));
    proto::ListFilesReply reply;
    size_t bytes = 0;
    RETURN_IF_ERROR(conversation.ExpectMany<FileFacts>([&](FileFacts facts) {
      bytes += sizeof(proto::FileInfo) + facts.path.size() + facts.link_target.size();
      *reply.add_files() = ToFileInfo(std::move(facts));
      if (bytes <= kMaxReplyBytes) return absl::OkStatus();
      return absl::ResourceExhaustedError(
          absl::StrCat("the list exceeds ", kMaxReplyBytes >> 20, " MiB; ask for less"));
    }));
    return reply;
  }

  absl::Status RelayChanges(const grpc::ServerContext& call, const proto::WatchFilesRequest& request,
                            grpc::ServerWriter<proto::FileEvent>& caller) {
    ASSIGN_OR_RETURN(Conversation conversation,
                     Ask(call, request.folder(), {.action = Action::kWatch, .bound = request.recursive()}));
    RETURN_IF_ERROR(conversation.Expect<guest::Done>().status());
    for (proto::FileEvent event;;) {
      RETURN_IF_ERROR(Emit(caller, event));
      ASSIGN_OR_RETURN(Noticed noticed, conversation.Expect<Noticed>(absl::InfiniteDuration()));
      if (noticed.kind < Noticed::Kind::kCreated || noticed.kind > Noticed::Kind::kModeChanged) {
        return Conversation::Garbled();
      }
      event.set_kind(static_cast<proto::FileEvent::Kind>(noticed.kind));
      event.set_name(std::move(noticed.name));
    }
  }

  const NodeFinder find_node_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewFileService(NodeFinder find_node) {
  return std::make_unique<FileService>(std::move(find_node));
}

}  // namespace baton::sandbox::session
