// A run's durable record. docs/ledger.md describes the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/unique_fd.h"
#include "proto/ledger.pb.h"

namespace rocksdb {
class DB;
class WriteBatch;
}  // namespace rocksdb

namespace baton {

inline constexpr int kLedgerFormat = 1;

// What is fixed when a run is created.
struct RunInputs {
  proto::Run run;
  std::vector<proto::RunTask> tasks;  // For training, then held out.
  std::vector<proto::TrainingSequence> demonstrations;
};

struct CommitTimes {
  absl::Duration wall;
  absl::Duration cpu;
};

// Writes are staged in memory, and Commit makes all that is staged durable at once. Reads see only what is committed.
// Not thread-safe, except that threads may share one that was opened to read. Damage is DataLoss.
class Ledger {
 public:
  // The folder appears whole or not at all.
  static absl::Status Create(const std::filesystem::path& folder, const RunInputs& inputs,
                             const proto::Progress& progress = {});

  // For the one writer; Unavailable while another has it. A `patient` one first waits a few seconds, in case that one
  // has just been killed. Both opens refuse a newer format with InvalidArgument.
  static absl::StatusOr<std::unique_ptr<Ledger>> OpenToWrite(const std::filesystem::path& folder, bool patient = false);

  // A snapshot of the commits so far, whether or not a writer is alive.
  static absl::StatusOr<std::unique_ptr<Ledger>> OpenToRead(const std::filesystem::path& folder);

  // Differs after each commit, and costs far less than an open. Empty before a writer's first.
  static std::optional<uint64_t> ReadCommitMark(const std::filesystem::path& folder);

  ~Ledger();

  // The log is whole, but ends before the last commit that was made to it: it was cut short, or copied while in use.
  // This holds, however much is written since, until a commit includes ForgetLostCommits.
  bool lost_commits() const { return lost_commits_; }
  void ForgetLostCommits();

  // A rollout is open from its first event until a Settled event. An event or a moment that has no time gets the
  // present one.
  void Append(uint64_t rollout, uint32_t position, const proto::RolloutEvent& event);
  void Append(proto::Moment moment);
  void Put(const proto::Run& run);
  void Put(const proto::Progress& progress);
  void Put(const proto::Update& update);
  void Put(const proto::Evaluation& evaluation);
  void Put(const proto::WeightVersion& weights);

  // Returns once the staged writes are synced to disk. After a failure the ledger must be opened again.
  absl::Status Commit();

  // Spent in Commit since the last call.
  CommitTimes TakeCommitTimes() { return std::exchange(commit_times_, {}); }

  absl::StatusOr<proto::Run> ReadRun() const;
  absl::StatusOr<RunInputs> ReadInputs() const;
  absl::StatusOr<proto::RunTask> ReadTask(int64_t index) const;
  absl::StatusOr<proto::TrainingSequence> ReadDemonstration(int64_t index) const;
  absl::StatusOr<proto::Progress> ReadProgress() const;
  absl::StatusOr<proto::WeightVersion> ReadWeights(uint64_t version) const;
  absl::StatusOr<proto::Update> ReadUpdate(int64_t update) const;
  absl::StatusOr<std::optional<proto::Evaluation>> FindEvaluation(int64_t step) const;
  absl::StatusOr<std::vector<proto::Evaluation>> ReadEvaluations() const;
  absl::StatusOr<std::vector<uint64_t>> ReadOpenRollouts() const;
  absl::StatusOr<std::vector<proto::Moment>> ReadMoments() const;

  // When the latest event or moment was appended, to within a second, in milliseconds since 1970. 0 if none was.
  int64_t ReadLastActive() const;

  // The ids of the blobs that are named by rollouts from `first_rollout` on.
  absl::StatusOr<absl::flat_hash_set<std::string>> ReadBlobIds(uint64_t first_rollout) const;

  // Reads every table file against its checksums.
  absl::Status CheckFiles() const;

  // These visit in order, and stop at the visitor's first error.
  absl::Status ForEachUpdate(absl::FunctionRef<absl::Status(const proto::Update&)> visit, int64_t first = 0) const;
  absl::Status ForEachEvent(uint64_t rollout, absl::FunctionRef<absl::Status(const proto::RolloutEvent&)> visit) const;

 private:
  Ledger(std::filesystem::path folder, std::unique_ptr<rocksdb::DB> db);

  static absl::StatusOr<std::unique_ptr<Ledger>> Open(const std::filesystem::path& folder, bool to_write);
  // `defaults` holds serialised fields, which those of `message` override.
  void Stage(std::string_view kind, std::string_view key, const google::protobuf::MessageLite& message,
             std::string defaults = "");
  int64_t StageLastActive();
  void StageMark(std::string_view key);
  void PassFaultPoints(std::string_view prefix) const;
  absl::Status Damaged(std::string_view key) const;
  absl::Status Scan(std::string_view prefix,
                    absl::FunctionRef<absl::Status(std::string_view key, std::string_view value)> visit,
                    uint64_t first = 0) const;
  template <typename Record>
  absl::StatusOr<Record> Get(std::string_view key) const;
  template <typename Record>
  absl::StatusOr<std::vector<Record>> GetAll(std::string_view prefix) const;

  std::filesystem::path folder_;
  std::unique_ptr<rocksdb::DB> db_;
  std::unique_ptr<rocksdb::WriteBatch> staged_;
  absl::flat_hash_set<std::string_view> staged_kinds_;
  absl::Status staging_error_;
  UniqueFd committed_mark_;
  CommitTimes commit_times_;
  std::optional<uint64_t> next_moment_;
  int64_t last_active_ = 0;
  bool lost_commits_ = false;
};

}  // namespace baton
