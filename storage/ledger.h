// A run's durable record. docs/ledger.md describes the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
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

// Writes are staged in memory, and Commit makes all that is staged durable at once. Reads see only what is committed.
// Not thread-safe. Damage is DataLoss.
class Ledger {
 public:
  // The folder appears whole or not at all.
  static absl::Status Create(const std::filesystem::path& folder, const RunInputs& inputs);

  // For the one writer; Unavailable while another has it. Both opens refuse a newer format with InvalidArgument.
  static absl::StatusOr<std::unique_ptr<Ledger>> OpenToWrite(const std::filesystem::path& folder);

  // A snapshot of the commits so far, whether or not a writer is alive.
  static absl::StatusOr<std::unique_ptr<Ledger>> OpenToRead(const std::filesystem::path& folder);

  ~Ledger();

  // A rollout is open from its first event until a Settled event.
  void Append(uint64_t rollout, uint32_t position, const proto::RolloutEvent& event);
  void Put(const proto::Progress& progress);
  void Put(const proto::Update& update);
  void Put(const proto::Evaluation& evaluation);
  void Put(const proto::WeightVersion& weights);

  // Returns once the staged writes are synced to disk. After a failure the ledger must be opened again.
  absl::Status Commit();

  absl::StatusOr<proto::Run> ReadRun() const;
  absl::StatusOr<RunInputs> ReadInputs() const;
  absl::StatusOr<proto::Progress> ReadProgress() const;
  absl::StatusOr<proto::Update> ReadUpdate(int64_t update) const;
  absl::StatusOr<std::vector<proto::Evaluation>> ReadEvaluations() const;
  absl::StatusOr<std::vector<uint64_t>> ReadOpenRollouts() const;

  // These visit in order, and stop at the visitor's first error.
  absl::Status ForEachUpdate(absl::FunctionRef<absl::Status(const proto::Update&)> visit) const;
  absl::Status ForEachEvent(uint64_t rollout, absl::FunctionRef<absl::Status(const proto::RolloutEvent&)> visit) const;

 private:
  Ledger(std::filesystem::path folder, std::unique_ptr<rocksdb::DB> db);

  static absl::StatusOr<std::unique_ptr<Ledger>> Checked(const std::filesystem::path& folder,
                                                         std::unique_ptr<rocksdb::DB> db);
  void Stage(std::string_view key, const google::protobuf::MessageLite& message);
  absl::Status Damaged(std::string_view key) const;
  absl::Status Scan(std::string_view prefix,
                    absl::FunctionRef<absl::Status(std::string_view key, std::string_view value)> visit) const;
  template <typename Record>
  absl::StatusOr<Record> Get(std::string_view key) const;
  template <typename Record>
  absl::StatusOr<std::vector<Record>> GetAll(std::string_view prefix) const;

  std::filesystem::path folder_;
  std::unique_ptr<rocksdb::DB> db_;
  std::unique_ptr<rocksdb::WriteBatch> staged_;
  absl::Status staging_error_;
};

}  // namespace baton
