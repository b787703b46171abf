#include "sandbox/http/filesystem_routes.h"

#include "sandbox/http/connect_rpc.h"

namespace baton::sandbox::http {
namespace {

Json DescribeEntry(const Session& session, const proto::FileInfo& file) {
  const bool is_folder = file.kind() == proto::FileInfo::FOLDER;
  const bool is_link = !file.link_target().empty();
  std::string permissions = is_link ? "L" : is_folder ? "d" : "-";  // As Go prints a mode.
  for (int bit = 0; bit < 9; ++bit) permissions += (file.mode() >> (8 - bit) & 1) != 0 ? "rwx"[bit % 3] : '-';
  // The SDK leaves an entry without a type out of its lists, so a FIFO or a socket counts as a file.
  const char* type = is_folder                                          ? "FILE_TYPE_DIRECTORY"
                     : is_link && file.kind() == proto::FileInfo::OTHER ? "FILE_TYPE_SYMLINK"
                                                                        : "FILE_TYPE_FILE";
  const std::string owner = session.user.empty() ? "user" : session.user;
  Json entry = {{"name", BaseName(file.path())},
                {"type", type},
                {"path", file.path()},
                {"size", absl::StrCat(file.size())},
                {"mode", file.mode() & 0777},
                {"permissions", permissions},
                {"owner", owner},
                {"group", owner},
                {"modifiedTime", TimeText(absl::FromUnixNanos(file.mtime_nanos()))},
                {"isSymlink", is_link}};
  if (is_link) entry["symlinkTarget"] = file.link_target();
  return entry;
}

template <typename In>
absl::StatusOr<Json> CallForEntry(const Session& session, const Fields& request,
                                  grpc::Status (FilesStub::*method)(grpc::ClientContext*, const In&, proto::FileInfo*),
                                  const In& in) {
  RETURN_IF_ERROR(request.status());
  ASSIGN_OR_RETURN(const proto::FileInfo file, session.caller.Call(session.caller.backend.files, method, in));
  return Json{{"entry", DescribeEntry(session, file)}};
}

// An empty path means the home folder, which nobody should move or remove by leaving a field out.
std::string RequiredPath(const Fields& request, const std::string& name) {
  if (request.IsBlank(name)) request.Refuse(name, "a path");
  return request.Text(name);
}

absl::StatusOr<Json> Stat(const Session& session, const Fields& request) {
  return CallForEntry(session, request, &FilesStub::Stat, session.File(request.Text("path")));
}

absl::StatusOr<Json> MakeDir(const Session& session, const Fields& request) {
  return CallForEntry(session, request, &FilesStub::MakeFolder, session.File(request.Text("path")));
}

absl::StatusOr<Json> Move(const Session& session, const Fields& request) {
  proto::MoveFileRequest move;
  *move.mutable_source() = session.File(RequiredPath(request, "source"));
  move.set_destination(session.Absolute(RequiredPath(request, "destination")));
  return CallForEntry(session, request, &FilesStub::Move, move);
}

absl::StatusOr<Json> RemovePath(const Session& session, const Fields& request) {
  const proto::FileRef file = session.File(RequiredPath(request, "path"));
  RETURN_IF_ERROR(request.status());
  RETURN_IF_ERROR(session.caller.Call(session.caller.backend.files, &FilesStub::Remove, file).status());
  return Json::object();
}

absl::StatusOr<Json> ListDir(const Session& session, const Fields& request) {
  proto::ListFilesRequest list;
  *list.mutable_folder() = session.File(request.Text("path"));
  list.set_depth(request.Integer("depth", 1, 0, UINT32_MAX));
  RETURN_IF_ERROR(request.status());
  ASSIGN_OR_RETURN(const proto::ListFilesReply reply,
                   session.caller.Call(session.caller.backend.files, &FilesStub::List, list));
  Json entries = Json::array();
  for (const proto::FileInfo& file : reply.files()) entries.push_back(DescribeEntry(session, file));
  return Json{{"entries", std::move(entries)}};
}

}  // namespace

Reply AnswerFilesystem(const Session& session, Watchers& watchers, std::string_view method, const Request& request) {
  const auto unary = [&](auto... call) {
    return AnswerUnary(request, [&](const Fields& fields) { return std::invoke(call..., session, fields); });
  };
  if (method == "Stat") return unary(Stat);
  if (method == "MakeDir") return unary(MakeDir);
  if (method == "Move") return unary(Move);
  if (method == "Remove") return unary(RemovePath);
  if (method == "ListDir") return unary(ListDir);
  if (method == "CreateWatcher") return unary(&Watchers::Create, &watchers);
  if (method == "GetWatcherEvents") return unary(&Watchers::Poll, &watchers);
  if (method == "RemoveWatcher") return unary(&Watchers::Remove, &watchers);
  if (method == "WatchDir") return AnswerServerStream(request, std::bind_front(StreamChanges, session));
  return NoSuchRoute(request);
}

}  // namespace baton::sandbox::http
