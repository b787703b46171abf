// A running job's figures, served for Prometheus. docs/viewer.md lists them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/rollout.h"
#include "rollout/record/run_folder.h"
#include "storage/ledger.h"

namespace baton {

// Requests are answered on other threads from what these calls have left, so a scrape never waits for the job.
class PrometheusMetrics {
 public:
  struct Activity {
    int64_t rollouts_started = 0;
    int64_t rollouts_in_flight = 0;
    int inference_workers = 0;
    int trainers = 0;
    bool evaluating = false;
  };

  // Listens where the job says, with the ledger's last step and evaluation already in place.
  static absl::StatusOr<std::unique_ptr<PrometheusMetrics>> Start(const RunFolder& folder, const proto::Run& run,
                                                                  const Ledger& ledger);

  virtual ~PrometheusMetrics() = default;

  virtual std::string url() const = 0;
  virtual void Show(const Activity& activity) = 0;
  virtual void OnVerdict(const Rollout& rollout) = 0;
  virtual void OnUpdate(const proto::Update& update) = 0;
  virtual void OnEvaluation(const proto::Evaluation& evaluation) = 0;
};

}  // namespace baton
