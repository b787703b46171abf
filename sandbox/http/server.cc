#include "sandbox/http/server.h"

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/http/listener.h"
#include "sandbox/http/access.h"
#include "sandbox/http/control_routes.h"
#include "sandbox/http/file_transfer.h"
#include "sandbox/http/filesystem_routes.h"
#include "sandbox/http/process_routes.h"
#include "sandbox/http/run_code.h"

namespace baton::sandbox {
namespace http {
namespace {

constexpr char kEnvdPort[] = "49983";

// What E2B's proxy says of a sandbox that is gone or paused.
Response Unreachable(const absl::Status& error) {
  Response response = ErrorResponse(502, error.message());
  response.headers["Should-Retry"] = "false";
  return response;
}

class Router final : public HttpServer {
 public:
  explicit Router(HttpOptions options) : options_(std::move(options)) {}

  absl::Status Listen() {
    ASSIGN_OR_RETURN(listener_, baton::http::Listener::Start(
                                    options_.host, options_.port,
                                    [this](const Request& request) {
                                      Reply reply = Route(request);
                                      return reply.ok() ? *std::move(reply) : ErrorResponse(reply.status());
                                    },
                                    options_.tls));
    return absl::OkStatus();
  }

  int port() const override { return listener_->port(); }

 private:
  Reply Route(const Request& request) {
    RETURN_IF_ERROR(access_.CheckOrigin(request));
    const std::string route = request.method + " " + request.path;
    if (request.headers.contains("e2b-sandbox-id") || route == "GET /files" || route == "POST /files") {
      return RouteToSandbox(request, route);
    }
    if (route == "GET /health" || route == "HEAD /health") return JsonResponse({{"grpc_port", options_.grpc_port}});
    if (request.method == "POST" && route.ends_with("/run_code")) return AnswerRunCode(backend_, access_, request);
    ASSIGN_OR_RETURN(const Credentials credentials, access_.FindKey(request));
    if (route == "GET /metrics") {
      return Response{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                      .body = options_.metrics(credentials.project)};
    }
    // A kill or a pause is carried out even if its client does not wait.
    return AnswerControl({backend_, credentials, request.stopping}, access_, request);
  }

  Reply RouteToSandbox(const Request& request, std::string_view route) {
    Session session{.caller = {backend_, {}, request.abandoned}, .id = request.Header("e2b-sandbox-id")};
    const bool is_transfer = route == "GET /files" || route == "POST /files";
    if (std::optional<Credentials> credentials = access_.FindToken(request, session.id)) {
      session.caller.credentials = *std::move(credentials);
    } else if (is_transfer && request.query.contains("signature")) {
      RETURN_IF_ERROR(FindSigner(request, session));
    } else {
      return absl::UnauthenticatedError("this needs E2b-Sandbox-Id, and that sandbox's X-Access-Token");
    }
    if (const std::string port = request.Header("e2b-sandbox-port"); !port.empty() && port != kEnvdPort) {
      return absl::UnimplementedError("a sandbox's ports cannot be reached from outside");
    }
    const absl::Status reached = ReachSandbox(session.caller, session.id);
    if (absl::IsNotFound(reached)) return Unreachable(reached);
    RETURN_IF_ERROR(reached);

    session.user = is_transfer ? request.Query("username") : BasicCredentials(request).first;
    if (is_transfer) return AnswerFiles(session, request);
    if (route == "GET /health") return Response{.status = 204};
    if (absl::ConsumePrefix(&route, "POST /process.Process/")) return AnswerProcess(session, route, request);
    if (absl::ConsumePrefix(&route, "POST /filesystem.Filesystem/")) {
      return AnswerFilesystem(session, watchers_, route, request);
    }
    return NoSuchRoute(request);
  }

  // In E2B's cloud a signed URL names its sandbox by its host. Here it names none, so each is tried.
  absl::Status FindSigner(const Request& request, Session& session) {
    if (int64_t expiry = 0; request.query.contains("signature_expiration") &&
                            (!absl::SimpleAtoi(request.Query("signature_expiration"), &expiry) ||
                             expiry < absl::ToUnixSeconds(absl::Now()))) {
      return absl::UnauthenticatedError("the signature has expired");
    }
    const absl::MutexLock one_at_a_time(signer_mutex_);  // Anyone can ask for this work.
    bool is_complete = true;
    for (const std::string& project : options_.projects) {
      session.caller.credentials = {options_.own_key, project};
      ASSIGN_OR_RETURN(const ReachableSandboxes reachable, ListReachableSandboxes(session.caller));
      is_complete = is_complete && reachable.is_complete;
      for (const proto::SandboxInfo& info : reachable.sandboxes) {
        session.id = info.id();
        if (access_.HasSignature(request, project, session.id)) return absl::OkStatus();
      }
    }
    if (!is_complete) return absl::UnavailableError("the signature is wrong, or its sandbox's node does not answer");
    return absl::UnauthenticatedError("the signature is wrong, or its sandbox has ended");
  }

  const HttpOptions options_;
  const Access access_{options_};
  Backend backend_{options_.channel};
  Watchers watchers_;
  absl::Mutex signer_mutex_;
  std::unique_ptr<baton::http::Listener> listener_;  // Last, so that its threads end first.
};

}  // namespace
}  // namespace http

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(HttpOptions options) {
  if (options.own_key.empty()) return absl::InternalError("the HTTP server has no key to sign tokens with");
  auto router = std::make_unique<http::Router>(std::move(options));
  RETURN_IF_ERROR(router->Listen());
  return router;
}

}  // namespace baton::sandbox
