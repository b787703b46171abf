#include "sandbox/http/run_code.h"

#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "sandbox/http/body.h"
#include "sandbox/http/e2b_sandbox.h"
#include "sandbox/http/fields.h"

namespace baton::sandbox::http {
namespace {

constexpr int64_t kMaxRunCodeBytes = 128 << 20;

absl::StatusOr<proto::FnCallRequest> ToFnCall(const Fields& request) {
  proto::FnCallRequest call;
  for (const char* name : {"code", "language"}) {
    if (!request.Has(name)) return BadInput(name, " is required");
  }
  if (!request.IsBlank("args")) return BadInput("args is not supported");
  call.set_code(request.Text("code"));
  call.set_language(request.Text("language"));
  call.set_input(request.Text("stdin"));
  call.set_compile_timeout_seconds(request.Number("compile_timeout", 10, 0, 86400));
  call.set_run_timeout_seconds(request.Number("run_timeout", 10, 0, 86400));
  if (const int64_t mebibytes = request.Integer("memory_limit_MB", -1, -1, 1 << 30); mebibytes > 0) {
    call.mutable_spec()->mutable_limits()->set_memory_bytes(mebibytes << 20);
  }
  for (const auto& [name, text] : request.TextMap("files")) {
    proto::FileChange& file = *call.mutable_spec()->add_files();
    file.set_path((std::filesystem::path("/workspace") / name).lexically_normal().string());
    if (!absl::Base64Unescape(text, file.mutable_content())) request.Object("files").Refuse(name, "base64");
  }
  for (const std::string& name : request.Texts("fetch_files")) call.add_fetch_files(name);
  RETURN_IF_ERROR(request.status());
  return call;
}

Json DescribeStage(const proto::FnCallReply::Stage& stage) {
  return {{"status", stage.timed_out() ? "TimeLimitExceeded" : "Finished"},
          {"execution_time", stage.seconds()},
          {"return_code", stage.timed_out() ? Json() : Json(stage.exit_code())},
          {"stdout", stage.output()},
          {"stderr", stage.errors()}};
}

Json DescribeRun(const proto::FnCallReply& reply, const absl::Status& status) {
  const bool succeeded = reply.has_run() && reply.run().exit_code() == 0 && !reply.run().timed_out();
  std::map<std::string, std::string> files;
  for (const auto& [name, content] : reply.files()) files[name] = absl::Base64Escape(content);
  return {{"status", !status.ok() ? "SandboxError"
                     : succeeded  ? "Success"
                                  : "Failed"},
          {"message", status.message()},
          {"compile_result", reply.has_compile() ? DescribeStage(reply.compile()) : Json()},
          {"run_result", reply.has_run() ? DescribeStage(reply.run()) : Json()},
          {"executor_pod_name", nullptr},
          {"files", files}};
}

}  // namespace

Reply AnswerRunCode(Backend& backend, const Access& access, const Request& request) {
  const std::pair<std::string_view, std::string> parts =
      absl::StrSplit(absl::StripSuffix(request.path, "/run_code"), absl::MaxSplits("/image/", 1));
  std::string_view key_in_path = parts.first;
  if (!absl::ConsumePrefix(&key_in_path, "/key/") && !key_in_path.empty()) return NoSuchRoute(request);
  ASSIGN_OR_RETURN(const Credentials credentials, access.FindKey(request, std::string(key_in_path)));
  if (!parts.second.empty()) RETURN_IF_ERROR(CheckImageName(parts.second));

  ASSIGN_OR_RETURN(const Json body, ReadJsonObject(request, kMaxRunCodeBytes));
  ASSIGN_OR_RETURN(proto::FnCallRequest call, ToFnCall(Fields(body)));
  call.mutable_spec()->set_image(parts.second);
  const absl::StatusOr<proto::FnCallReply> reply =
      Caller{backend, credentials, request.abandoned}.Call(backend.functions, &proto::FnCall::Stub::Call, call);
  if (reply.ok()) return JsonResponse(DescribeRun(*reply, absl::OkStatus()));
  const int code = HttpCode(reply.status());
  if (code == 400 || code == 401) return reply.status();
  // verl tries again after 504, and after nothing else.
  return JsonResponse(DescribeRun({}, reply.status()), code == 429 || code == 503 ? 504 : 200);
}

}  // namespace baton::sandbox::http
