#include "rollout/monitor/prometheus_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/synchronization/mutex.h"
#include "base/files.h"
#include "base/http/guard.h"
#include "base/http/listener.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/backup/standing.h"
#include "rollout/job/job.h"
#include "rollout/job/prometheus_access.h"
#include "rollout/record/statistics.h"

namespace baton {
namespace {

// Empty without a file.
absl::StatusOr<std::string> ReadScrapeKey(const std::string& file) {
  if (file.empty()) return "";
  ASSIGN_OR_RETURN(std::string key, ReadUserText(file, /*max_bytes=*/4096));
  absl::StripAsciiWhitespace(&key);
  if (!key.empty() && std::ranges::all_of(key, absl::ascii_isgraph)) return key;
  return BadInput(file, ": must hold one key, in printable ASCII without spaces");
}

class ServedMetrics final : public PrometheusMetrics {
 public:
  ServedMetrics(const RunFolder& folder, const proto::Run& run) : folder_(folder), run_(run) {
    // A counter that first appears at 1 hides that event from rate().
    for (int reason = proto::FINISHED; reason <= proto::TASK_ERROR; ++reason) {
      figures_.ended[EndReasonName(proto::EndReason(reason))] = 0;
    }
  }

  absl::Status Listen() {
    const proto::Job::Metrics& options = run_.job().metrics();
    RETURN_IF_ERROR(CheckPrometheus(options));  // The run may be older than that rule.
    ASSIGN_OR_RETURN(key_, ReadScrapeKey(options.prometheus_key_file()));
    ASSIGN_OR_RETURN(const std::optional<TlsIdentity> tls,
                     LoadOptionalTlsIdentity(options.prometheus_tls_cert(), options.prometheus_tls_key(),
                                             "metrics.prometheus_tls_cert and metrics.prometheus_tls_key"));
    ASSIGN_OR_RETURN(listener_, http::Listener::Start(
                                    options.prometheus_host(), options.prometheus_port(),
                                    [this](const http::Request& request) { return Answer(request); }, tls));
    return absl::OkStatus();
  }

  void SetUpdates(int64_t updates) {
    const absl::MutexLock lock(mutex_);
    figures_.updates = updates;
  }

  std::string url() const override {
    const proto::Job::Metrics& options = run_.job().metrics();
    return HttpOrigin(options.prometheus_host(), listener_->port(), !options.prometheus_tls_cert().empty()) +
           "/metrics";
  }

  void Show(const Activity& activity) override {
    const absl::MutexLock lock(mutex_);
    figures_.activity = activity;
  }

  void OnVerdict(const Rollout& rollout) override {
    const absl::MutexLock lock(mutex_);
    ++figures_.ended[EndReasonName(rollout.end_reason())];
    figures_.sampled_tokens += rollout.SampledTokens();
    figures_.flagged += rollout.verdict && rollout.verdict->review().flagged() ? 1 : 0;
  }

  void OnUpdate(const proto::Update& update) override {
    const absl::MutexLock lock(mutex_);
    figures_.updates = update.batch().update();
    figures_.update_millis = update.unix_millis();
    figures_.train = Metrics(update.metrics().begin(), update.metrics().end());
  }

  void OnEvaluation(const proto::Evaluation& evaluation) override {
    const absl::MutexLock lock(mutex_);
    figures_.eval = Metrics(evaluation.metrics().begin(), evaluation.metrics().end());
  }

 private:
  struct Figures {
    Activity activity;
    int64_t updates = 0;
    int64_t update_millis = 0;
    int64_t sampled_tokens = 0;
    int64_t flagged = 0;
    std::map<std::string, int64_t> ended;
    Metrics train;
    Metrics eval;
  };

  http::Response Answer(const http::Request& request) {
    if (!key_.empty() && !http::SecretsAreEqual(http::Authorization(request, "bearer "), key_)) {
      return {.status = 401,
              .content_type = "text/plain",
              .body = "Send the key in metrics.prometheus_key_file as a bearer token.\n",
              .headers = {{"WWW-Authenticate", "Bearer"}}};
    }
    if (request.path != "/metrics" || (request.method != "GET" && request.method != "HEAD")) {
      return {.status = 404, .content_type = "text/plain", .body = "The one route is GET /metrics.\n"};
    }
    absl::ReleasableMutexLock lock(mutex_);
    const Figures figures = figures_;
    lock.Release();
    return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = Render(figures)};
  }

  std::string Render(const Figures& figures) const {
    prometheus::Registry registry;
    const auto gauge = [&](const char* name, const char* help, double value, const prometheus::Labels& labels = {}) {
      prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels).Set(value);
    };
    const auto counter = [&](const char* name, const char* help, double value, const prometheus::Labels& labels = {}) {
      prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels).Increment(value);
    };
    gauge("baton_job_info", "The run, and its model", 1,
          {{"run", ToValidUtf8(folder_.root.string())},
           {"kind", run_.kind() == proto::Run::TRAIN ? "train" : "eval"},
           {"model", ToValidUtf8(run_.job().model().path())}});
    gauge("baton_job_step", "RL steps done", StepAt(run_, figures.updates));
    gauge("baton_job_planned_steps", "RL steps in the job", TrainSteps(run_));
    gauge("baton_job_warm_start_step", "Supervised steps done", std::min(figures.updates, WarmStartSteps(run_)));
    if (figures.update_millis > 0) {
      gauge("baton_job_last_step_timestamp_seconds", "When the last step was committed",
            static_cast<double>(figures.update_millis) / 1000);
    }
    if (const std::optional<backup::Standing> standing = backup::ReadStanding(folder_, run_.job())) {
      gauge("baton_job_backup_failing", "1 if the backup's last round failed", standing->error.empty() ? 0 : 1);
      gauge("baton_job_backup_timestamp_seconds", "The backup holds every commit made before then",
            static_cast<double>(standing->unix_millis) / 1000);
    }
    const Activity& activity = figures.activity;
    gauge("baton_job_evaluating", "1 during an evaluation", activity.evaluating ? 1 : 0);
    gauge("baton_job_rollouts_in_flight", "Rollouts that have started and have no verdict",
          activity.rollouts_in_flight);
    gauge("baton_job_workers", "Workers that hold a lease", activity.inference_workers, {{"role", "inference"}});
    gauge("baton_job_workers", "Workers that hold a lease", activity.trainers, {{"role", "trainer"}});
    counter("baton_job_rollouts_started_total", "Rollouts that the run has started", activity.rollouts_started);
    for (const auto& [reason, count] : figures.ended) {
      counter("baton_job_rollouts_ended_total", "Rollouts that have ended", count, {{"end_reason", reason}});
    }
    counter("baton_job_rollouts_flagged_total", "Rollouts that the audit has flagged", figures.flagged);
    counter("baton_job_sampled_tokens_total", "Tokens sampled for the rollouts that have ended",
            figures.sampled_tokens);
    // The names are labels because they hold "/" and "@", and an external trainer may add any.
    for (const auto& [name, value] : figures.train) {
      gauge("baton_job_train", "The last step's metrics", value, {{"metric", name}});
    }
    for (const auto& [name, value] : figures.eval) {
      gauge("baton_job_eval", "The last evaluation's metrics", value, {{"metric", name}});
    }
    return prometheus::TextSerializer().Serialize(registry.Collect());
  }

  const RunFolder folder_;
  const proto::Run& run_;
  std::string key_;  // Empty if none is needed.
  absl::Mutex mutex_;
  Figures figures_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<http::Listener> listener_;  // Last, so that its threads end first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<PrometheusMetrics>> PrometheusMetrics::Start(const RunFolder& folder,
                                                                            const proto::Run& run,
                                                                            const Ledger& ledger) {
  auto metrics = std::make_unique<ServedMetrics>(folder, run);
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger.ReadProgress());
  metrics->SetUpdates(progress.position().updates());
  metrics->Show({.rollouts_started = static_cast<int64_t>(progress.position().next_rollout())});
  if (progress.position().updates() > run.branch().checkpoint().updates()) {
    ASSIGN_OR_RETURN(const proto::Update update, ledger.ReadUpdate(progress.position().updates()));
    metrics->OnUpdate(update);
  }
  ASSIGN_OR_RETURN(const std::vector<proto::Evaluation> evaluations, ledger.ReadEvaluations());
  if (!evaluations.empty()) metrics->OnEvaluation(evaluations.back());
  RETURN_IF_ERROR(metrics->Listen());
  return metrics;
}

}  // namespace baton
