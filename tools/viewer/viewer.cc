#include "tools/viewer/viewer.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/clock.h"
#include "base/exceptions.h"
#include "base/http/listener.h"
#include "base/status.h"
#include "rollout/diagnosis/diagnosis_report.h"
#include "rollout/job/toml_schema.h"
#include "tools/viewer/access.h"
#include "tools/viewer/audit_summary.h"
#include "tools/viewer/page.h"
#include "tools/viewer/rollout_detail.h"
#include "tools/viewer/rollout_search.h"
#include "tools/viewer/run_overview.h"
#include "tools/viewer/watched_run.h"

namespace baton::viewer {
namespace {

constexpr int kFirstPort = 8600;
constexpr int kPortsToTry = 100;
// A longer search is a series of requests, so that the page shows what it has found, and can give up.
constexpr absl::Duration kWorkForOneRequest = absl::Milliseconds(200);

// Trusted types make the browser refuse to parse any string as markup, should the page ever try to.
constexpr char kContentSecurityPolicy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

absl::StatusOr<std::optional<int64_t>> NumberIn(const http::Request& request, const std::string& name,
                                                int64_t most = int64_t{1} << 50) {
  const std::string text = request.Query(name);
  if (text.empty()) return std::nullopt;
  int64_t number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= 0 && number <= most) return number;
  return BadInput(name, " must be a whole number from 0 to ", most);
}

absl::StatusOr<RolloutQuery> QueryOf(const http::Request& request) {
  constexpr int64_t kLongestPage = 1000;
  RolloutQuery query{.text = request.Query("q"),
                     .task = request.Query("task"),
                     .split = request.Query("split"),
                     .reward = request.Query("reward"),
                     .end_reason = request.Query("end"),
                     .audit = request.Query("audit"),
                     .sort = request.Query("sort")};
  ASSIGN_OR_RETURN(query.step, NumberIn(request, "step"));
  ASSIGN_OR_RETURN(query.until, NumberIn(request, "until"));
  ASSIGN_OR_RETURN(const std::optional<int64_t> cursor, NumberIn(request, "cursor"));
  ASSIGN_OR_RETURN(const std::optional<int64_t> limit, NumberIn(request, "limit", kLongestPage));
  query.cursor = cursor.value_or(0);
  query.limit = limit.value_or(query.limit);
  return query;
}

absl::StatusOr<std::string> Dumped(const absl::StatusOr<Json>& json) {
  RETURN_IF_ERROR(json.status());
  return DumpJson(*json);
}

http::Response Refusal(const absl::Status& status) {
  const int code = absl::IsInvalidArgument(status)   ? 400
                   : absl::IsUnauthenticated(status) ? 401
                   : absl::IsNotFound(status)        ? 404
                   : absl::IsUnimplemented(status)   ? 405
                                                     : 500;
  return {.status = code, .content_type = "application/json", .body = DumpJson({{"error", status.message()}})};
}

class Server final : public Viewer {
 public:
  Server(const RunFolder& folder, std::string key) : key_(std::move(key)), run_(folder) {}

  absl::Status Listen(const Listening& listening) {
    const auto& [host, port, tls] = listening;
    trusts_our_user_ = !tls;
    RETURN_IF_ERROR(run_.Current().status());
    const http::Handler handler = [this](const http::Request& request) { return Answer(request); };
    absl::StatusOr<std::unique_ptr<http::Listener>> listener =
        http::Listener::Start(host, port.value_or(kFirstPort), handler, tls);
    for (int tried = 1; !listener.ok() && !port && tried < kPortsToTry; ++tried) {
      listener = http::Listener::Start(host, kFirstPort + tried, handler, tls);
    }
    if (!listener.ok()) return BadInput(listener.status().message(), "; choose another --port or --host");
    listener_ = *std::move(listener);
    return absl::OkStatus();
  }

  int port() const override { return listener_->port(); }
  const std::string& key() const override { return key_; }

 private:
  http::Response Answer(const http::Request& request) {
    absl::StatusOr<http::Response> routed = CatchExceptions("the request", [&] { return Route(request); });
    http::Response response = routed.ok() ? *std::move(routed) : Refusal(routed.status());
    response.headers = {{"Content-Security-Policy", kContentSecurityPolicy},
                        {"Cross-Origin-Resource-Policy", "same-origin"},
                        {"Referrer-Policy", "no-referrer"},
                        {"Cache-Control", "no-store"}};
    return response;
  }

  // The page's files say nothing of the run, so anyone may have them, and be asked for the key.
  absl::StatusOr<http::Response> Route(const http::Request& request) {
    if (request.method != "GET" && request.method != "HEAD")
      return absl::UnimplementedError("the viewer takes only GET");
    std::string_view path = request.path;
    if (absl::ConsumePrefix(&path, "/api/")) {
      RETURN_IF_ERROR(CheckAccess(request, key_, trusts_our_user_));
      ASSIGN_OR_RETURN(std::string body, AnswerApi(path, request));
      return http::Response{.content_type = "application/json", .body = std::move(body)};
    }
    const std::optional<PageFile> file = FindPageFile(path == "/" ? "index.html" : absl::StripPrefix(path, "/"));
    if (!file) return absl::NotFoundError("there is no such page");
    return http::Response{.content_type = std::string(file->content_type), .body = std::string(file->text)};
  }

  absl::StatusOr<std::string> AnswerApi(std::string_view route, const http::Request& request) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Snapshot> snapshot, run_.Current());
    const RunHistory& history = snapshot->history;
    const absl::Time deadline = MonotonicNow() + kWorkForOneRequest;
    if (route == "run") return DumpJson(RunJson(*snapshot));
    if (route == "job") return DumpJson({{"toml", FormatToml(snapshot->run().job())}});
    if (route == "timeline") return DumpJson(TimelineJson(history.timeline));
    if (route == "diagnosis") return DumpJson(DiagnosisJson(history.summary, Diagnose(history)));
    if (route == "audit") return DumpJson(AuditSummaryJson(*snapshot, deadline));
    if (route == "rollouts") {
      ASSIGN_OR_RETURN(const RolloutQuery query, QueryOf(request));
      return Dumped(FindRollouts(*snapshot, query, deadline));
    }
    if (absl::ConsumePrefix(&route, "curves/")) {
      ASSIGN_OR_RETURN(const std::optional<int64_t> first, NumberIn(request, "from"));
      if (route == "train") return CurvesText(history.steps, first.value_or(0));
      if (route == "eval") return CurvesText(history.evaluations, first.value_or(0));
      if (route == "warm_start") return CurvesText(history.warm_start, first.value_or(0));
    } else if (uint64_t id = 0; absl::ConsumePrefix(&route, "rollouts/")) {
      const bool wants_tokens = absl::ConsumeSuffix(&route, "/tokens");
      if (!absl::SimpleAtoi(route, &id)) return BadInput("a rollout's id is a whole number");
      return Dumped(wants_tokens ? RolloutTokensJson(*snapshot, id, run_.TokenizerOf(*snapshot))
                                 : RolloutDetailJson(*snapshot, id));
    }
    return absl::NotFoundError("there is no such route");
  }

  const std::string key_;
  bool trusts_our_user_ = false;
  WatchedRun run_;
  std::unique_ptr<http::Listener> listener_;  // Last, so that its threads end first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Viewer>> Viewer::Start(const RunFolder& folder, const Listening& listening) {
  if (!listening.tls && !IsLoopbackHost(listening.host)) {
    return BadInput("other machines can reach --host ", listening.host, ", so it needs --tls-cert and --tls-key");
  }
  ASSIGN_OR_RETURN(std::string key, NewKey());
  auto server = std::make_unique<Server>(folder, std::move(key));
  RETURN_IF_ERROR(server->Listen(listening));
  return server;
}

}  // namespace baton::viewer
