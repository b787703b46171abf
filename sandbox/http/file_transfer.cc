#include "sandbox/http/file_transfer.h"

#include <optional>

#include "sandbox/http/body.h"

namespace baton::sandbox::http {
namespace {

constexpr int64_t kMaxUploadBytes = int64_t{64} << 30;  // The sandbox's disk is the usual limit.
constexpr size_t kMaxUploadedFiles = 100'000;

// Destruction before Finish cancels it.
class Upload {
 public:
  Upload(const Session& session, std::string_view path)
      : context_(session.caller), writer_(session.caller.backend.files.Write(context_.get(), &written_)) {
    *next_.mutable_file() = session.File(path);
  }

  ~Upload() {
    if (writer_ == nullptr) return;
    context_.get()->TryCancel();
    Close().IgnoreError();
  }

  absl::Status Add(std::string_view piece) {
    next_.mutable_content()->append(piece);
    if (next_.content().size() < 256 << 10) return absl::OkStatus();
    if (!writer_->Write(next_)) {
      RETURN_IF_ERROR(Close());
      return absl::InternalError("the node took only part of the file");
    }
    next_.Clear();
    return absl::OkStatus();
  }

  absl::StatusOr<Json> Finish() {
    writer_->WriteLast(next_, {});
    RETURN_IF_ERROR(Close());
    return Json{{"name", BaseName(written_.path())}, {"type", "file"}, {"path", written_.path()}};
  }

 private:
  absl::Status Close() { return FromGrpc(std::exchange(writer_, nullptr)->Finish()); }

  CallContext context_;
  proto::FileInfo written_;
  std::unique_ptr<grpc::ClientWriter<proto::WriteFileRequest>> writer_;
  proto::WriteFileRequest next_;
};

Reply UploadFiles(const Session& session, const Request& request) {
  const std::string path = request.Query("path");
  Json written = Json::array();
  std::optional<Upload> upload;
  const auto finish = [&]() -> absl::Status {
    if (!upload) return absl::OkStatus();
    ASSIGN_OR_RETURN(written.emplace_back(), upload->Finish());
    upload.reset();
    return absl::OkStatus();
  };
  const Sink add = [&](std::string_view piece) { return upload ? upload->Add(piece) : absl::OkStatus(); };
  const auto begin_part = [&](const FormPart& part) {
    RETURN_IF_ERROR(finish());
    if (part.name != "file") return absl::OkStatus();
    if (path.empty() && part.file_name.empty()) return BadInput("a file needs a filename, or the query a path");
    if (!path.empty() && !written.empty()) return BadInput("the query has one path, and the form several files");
    if (written.size() >= kMaxUploadedFiles) return BadInput("the form has over ", kMaxUploadedFiles, " files");
    upload.emplace(session, path.empty() ? part.file_name : path);
    return absl::OkStatus();
  };

  if (MediaType(request) == "multipart/form-data") {
    RETURN_IF_ERROR(StreamForm(request, kMaxUploadBytes, begin_part, add));
  } else {
    if (path.empty()) return BadInput("the query needs a path");
    upload.emplace(session, path);
    RETURN_IF_ERROR(StreamBody(request, kMaxUploadBytes, add));
  }
  RETURN_IF_ERROR(finish());
  if (written.empty()) return BadInput("the form has no part named file");
  return JsonResponse(written);
}

Reply DownloadFile(const Session& session, const Request& request) {
  if (request.Query("path").empty()) return BadInput("the query needs a path");
  const auto pieces = std::make_shared<Subscription<proto::FilePiece>>(
      session.caller, session.caller.backend.files, &FilesStub::PrepareAsyncRead, session.File(request.Query("path")));
  const proto::FilePiece* first = pieces->Next(absl::InfiniteFuture());
  RETURN_IF_ERROR(pieces->status());
  return Response{.content_type = "application/octet-stream", .stream = [pieces, first](const Sink& sink) {
                    for (const proto::FilePiece* piece = first; piece != nullptr;) {
                      RETURN_IF_ERROR(sink(piece->content()));
                      piece = pieces->Next(absl::InfiniteFuture());
                    }
                    return pieces->status();
                  }};
}

}  // namespace

Response AnswerFiles(const Session& session, const Request& request) {
  Reply reply = request.method == "GET" ? DownloadFile(session, request) : UploadFiles(session, request);
  if (reply.ok()) return *std::move(reply);
  const absl::Status error = AsEnvdError(reply.status());
  if (absl::IsResourceExhausted(error)) return ErrorResponse(507, error.message());
  return absl::IsUnavailable(error) ? ErrorResponse(502, error.message()) : ErrorResponse(error);
}

}  // namespace baton::sandbox::http
