#include "rollout/report/metrics_log.h"

#include <fcntl.h>
#include <unistd.h>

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

// Cuts a file after its last whole line whose step is at most `latest`, and returns that step. If there is none near
// its end, the file is emptied and the step is 0.
int64_t CutAfterStep(const fs::path& path, int64_t latest) {
  constexpr int64_t kTailBytes = 64 << 10;
  const UniqueFd fd(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  const int64_t start = std::max<int64_t>(0, ::lseek(fd.get(), 0, SEEK_END) - kTailBytes);
  ::lseek(fd.get(), start, SEEK_SET);
  const std::string tail = ReadAll(fd.get()).value_or("");
  int64_t step = 0;
  int64_t size = 0;
  for (size_t from = start == 0 ? 0 : tail.find('\n') + 1, end = 0; (end = tail.find('\n', from)) != std::string::npos;
       from = end + 1) {
    const Json line = ParseJson(tail.substr(from, end - from)).value_or(Json());
    if (!line.contains("step") || !line["step"].is_number_integer() || line["step"] > latest) break;
    step = line["step"];
    size = start + end + 1;
  }
  return ::ftruncate(fd.get(), size) == 0 ? step : 0;
}

}  // namespace

std::string MetricsLog::Line(const proto::Update& update, const proto::Evaluation* evaluation) const {
  Json line = {{"step", IsWarmStart(update) ? update.batch().update() : StepAt(run_, update.batch().update())}};
  AddMetrics(update.metrics(), "", line);
  if (evaluation != nullptr) AddMetrics(evaluation->metrics(), "eval/", line);
  return DumpJson(line) + "\n";
}

absl::Status MetricsLog::CatchUp(const Ledger& ledger, bool evaluation_follows) {
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger.ReadProgress());
  const int64_t updates = progress.position().updates();
  const int64_t warm_start = WarmStartSteps(run_);
  // The last step's line is always written again, since an evaluation may have joined it.
  int64_t written = warm_start + CutAfterStep(folder_.metrics(), StepAt(run_, updates) - 1);
  if (written == warm_start && warm_start > 0) {
    written = CutAfterStep(folder_.warm_start_metrics(), updates);
    RETURN_IF_ERROR(AppendToFile(folder_.warm_start_metrics(), ""));
  }
  RETURN_IF_ERROR(AppendToFile(folder_.metrics(), ""));
  const auto write = [&](const proto::Update& update) {
    const int64_t step = StepAt(run_, update.batch().update());
    ASSIGN_OR_RETURN(const std::optional<proto::Evaluation> evaluation, ledger.FindEvaluation(step));
    RETURN_IF_ERROR(OnUpdate(update, evaluation || (evaluation_follows && update.batch().update() == updates)));
    return evaluation ? OnEvaluation(*evaluation) : absl::OkStatus();
  };
  return ledger.ForEachUpdate(write, written + 1);
}

absl::Status MetricsLog::Sync() const {
  if (WarmStartSteps(run_) > 0) SyncPath(folder_.warm_start_metrics()).IgnoreError();
  RETURN_IF_ERROR(SyncPath(folder_.metrics()));
  return SyncPath(folder_.root);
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
