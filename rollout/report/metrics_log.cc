#include "rollout/report/metrics_log.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/status.h"
#include "base/unique_fd.h"
#include "rollout/job/job.h"
#include "rollout/report/metrics_json.h"

namespace baton {
namespace {

bool IsWarmStart(const proto::Update& update) { return update.batch().objective() == proto::Batch::SUPERVISED; }

absl::Status AppendToFile(const fs::path& path, std::string_view text) {
  const UniqueFd fd(::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644));
  if (!fd.valid()) return ErrnoError("cannot open " + path.string());
  return WithContext(WriteAll(fd.get(), text), path.string());
}

}  // namespace

std::string MetricsLog::Line(const proto::Update& update, const proto::Evaluation* evaluation) const {
  Json line = {{"step", IsWarmStart(update) ? update.batch().update() : StepAt(run_, update.batch().update())}};
  AddMetrics(update.metrics(), "", line);
  if (evaluation != nullptr) AddMetrics(evaluation->metrics(), "eval/", line);
  return DumpJson(line) + "\n";
}

absl::Status MetricsLog::Rebuild(const Ledger& ledger, bool evaluation_follows) {
  ASSIGN_OR_RETURN(const std::vector<proto::Evaluation> evaluations, ledger.ReadEvaluations());
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger.ReadProgress());
  std::string steps;
  std::string warm_start;
  RETURN_IF_ERROR(ledger.ForEachUpdate([&](const proto::Update& update) {
    if (IsWarmStart(update)) {
      warm_start += Line(update, nullptr);
    } else if (evaluation_follows && update.batch().update() == progress.position().updates()) {
      waiting_ = update;
    } else {
      const auto found =
          std::ranges::find(evaluations, StepAt(run_, update.batch().update()), &proto::Evaluation::step);
      steps += Line(update, found == evaluations.end() ? nullptr : &*found);
    }
    return absl::OkStatus();
  }));
  if (WarmStartSteps(run_) > 0) RETURN_IF_ERROR(WriteFileAtomically(folder_.warm_start_metrics(), warm_start));
  return WriteFileAtomically(folder_.metrics(), steps);
}

absl::Status MetricsLog::OnUpdate(const proto::Update& update, bool evaluation_follows) {
  if (IsWarmStart(update)) return AppendToFile(folder_.warm_start_metrics(), Line(update, nullptr));
  if (!evaluation_follows) return AppendToFile(folder_.metrics(), Line(update, nullptr));
  waiting_ = update;
  return absl::OkStatus();
}

absl::Status MetricsLog::OnEvaluation(const proto::Evaluation& evaluation) {
  if (!waiting_) return absl::OkStatus();
  return AppendToFile(folder_.metrics(), Line(*std::exchange(waiting_, std::nullopt), &evaluation));
}

}  // namespace baton
