#pragma once

#include <filesystem>
#include <string>

namespace baton {

// The parts of a run's folder. Only the ledger, the blobs and the checkpoints are sources; the rest is derived.
struct RunFolder {
  std::filesystem::path root;

  std::filesystem::path ledger() const { return root / "ledger"; }
  std::filesystem::path blobs() const { return root / "blobs"; }
  std::filesystem::path checkpoints() const { return root / "checkpoints"; }
  std::filesystem::path branch_point() const { return checkpoints() / "branch-point"; }
  std::filesystem::path model() const { return root / "model"; }
  std::filesystem::path kv_cache() const { return root / "kv-cache"; }
  std::filesystem::path job() const { return root / "job.toml"; }
  std::filesystem::path metrics() const { return root / "metrics.jsonl"; }
  std::filesystem::path warm_start_metrics() const { return root / "warm_start.jsonl"; }
  std::filesystem::path tensorboard() const { return root / "tensorboard"; }
  std::filesystem::path lock() const { return root / "lock"; }
  std::filesystem::path processes() const { return root / "processes.json"; }
  std::filesystem::path worker_log(int index) const {
    return root / (index == 0 ? "worker.log" : "worker-" + std::to_string(index) + ".log");
  }
};

}  // namespace baton
