#include "storage/ledger.h"

#include <fcntl.h>
#include <rocksdb/db.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/write_batch.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <optional>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/fault_point.h"
#include "base/files.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr char kFormatKey[] = "format";
constexpr char kRunKey[] = "run";
constexpr char kProgressKey[] = "progress";
constexpr char kLostCommitsKey[] = "lost_commits";
constexpr char kLastActiveKey[] = "last_active";
constexpr char kTaskPrefix[] = "task/";
constexpr char kDemonstrationPrefix[] = "demonstration/";
constexpr char kEventPrefix[] = "event/";
constexpr char kOpenPrefix[] = "open/";
constexpr char kUpdatePrefix[] = "update/";
constexpr char kEvaluationPrefix[] = "evaluation/";
constexpr char kWeightsPrefix[] = "weights/";
constexpr char kBlobPrefix[] = "blob/";
constexpr char kMomentPrefix[] = "moment/";

// The sequence number of the last commit. It is written after the commit and never synced, so it can only lag.
constexpr char kCommittedFile[] = "COMMITTED";

// Fixed-width digits sort as numbers do.
std::string Key(std::string_view prefix, uint64_t number) {
  return absl::StrCat(prefix, absl::Dec(number, absl::kZeroPad12));
}

std::string EventsOf(uint64_t rollout) { return Key(kEventPrefix, rollout) + "/"; }

absl::Status FromRocks(const rocksdb::Status& status, const fs::path& folder) {
  if (status.ok()) return absl::OkStatus();
  const std::string message = absl::StrCat("ledger ", folder.string(), ": ", status.ToString());
  if (status.IsNoSpace()) return absl::ResourceExhaustedError(message);
  return status.IsCorruption() ? absl::DataLossError(message) : absl::UnavailableError(message);
}

rocksdb::Options Options() {
  rocksdb::Options options;
  options.compression = rocksdb::kZSTD;
  // Readers replay the write-ahead log, so a small memtable keeps `status` quick.
  options.write_buffer_size = 4 << 20;
  // A write torn by a crash was never acknowledged; damage anywhere else must not silently drop later commits.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  // A rollout's events arrive in order, so each can be inserted beside the last instead of being searched for.
  options.allow_concurrent_memtable_write = false;
  options.memtable_insert_with_hint_prefix_extractor.reset(rocksdb::NewFixedPrefixTransform(EventsOf(0).size()));
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.keep_log_file_num = 2;
  options.stats_dump_period_sec = 0;
  return options;
}

absl::Duration ThreadCpuTime() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

}  // namespace

Ledger::Ledger(fs::path folder, std::unique_ptr<rocksdb::DB> db)
    : folder_(std::move(folder)), db_(std::move(db)), staged_(std::make_unique<rocksdb::WriteBatch>()) {}

Ledger::~Ledger() = default;

std::optional<uint64_t> Ledger::ReadCommitMark(const fs::path& folder) {
  uint64_t sequence = 0;
  if (absl::SimpleAtoi(ReadFile(folder / kCommittedFile).value_or(""), &sequence)) return sequence;
  return std::nullopt;
}

absl::Status Ledger::Create(const fs::path& folder, const RunInputs& inputs, const proto::Progress& progress) {
  const fs::path partial = folder.string() + ".partial";
  std::error_code ignored;
  fs::remove_all(partial, ignored);
  {
    rocksdb::Options options = Options();
    options.create_if_missing = true;
    std::unique_ptr<rocksdb::DB> db;
    RETURN_IF_ERROR(FromRocks(rocksdb::DB::Open(options, partial, &db), partial));
    Ledger ledger(partial, std::move(db));
    RETURN_IF_ERROR(FromRocks(ledger.staged_->Put(kFormatKey, absl::StrCat(kLedgerFormat)), partial));
    ledger.Put(inputs.run);
    ledger.Put(progress);
    for (size_t i = 0; i < inputs.tasks.size(); ++i) ledger.Stage("task", Key(kTaskPrefix, i), inputs.tasks[i]);
    for (size_t i = 0; i < inputs.demonstrations.size(); ++i) {
      ledger.Stage("demonstration", Key(kDemonstrationPrefix, i), inputs.demonstrations[i]);
    }
    RETURN_IF_ERROR(ledger.Commit());
    // Otherwise each reader would replay all the tasks from the log.
    RETURN_IF_ERROR(FromRocks(ledger.db_->Flush({}), partial));
  }
  if (std::rename(partial.c_str(), folder.c_str()) != 0) return ErrnoError("cannot create " + folder.string());
  return SyncPath(fs::absolute(folder).parent_path());
}

absl::StatusOr<std::unique_ptr<Ledger>> Ledger::Open(const fs::path& folder, bool to_write) {
  const std::optional<uint64_t> committed = ReadCommitMark(folder);
  rocksdb::Options options = Options();
  std::unique_ptr<rocksdb::DB> db;
  const auto open = [&](bool write) {
    return write ? rocksdb::DB::Open(options, folder, &db) : rocksdb::DB::OpenForReadOnly(options, folder, &db);
  };
  rocksdb::Status status = open(to_write);
  if (status.IsCorruption() && committed) {
    // A power cut can garble the write that was in progress. That is harmless if every commit lies before the damage.
    options.wal_recovery_mode = rocksdb::WALRecoveryMode::kPointInTimeRecovery;
    if (open(/*write=*/false).ok() && db->GetLatestSequenceNumber() >= *committed) {
      db.reset();
      status = open(to_write);
    }
  }
  RETURN_IF_ERROR(FromRocks(status, folder));

  std::unique_ptr<Ledger> ledger(new Ledger(folder, std::move(db)));
  std::string text;
  ledger->lost_commits_ =
      ledger->db_->GetLatestSequenceNumber() < committed || ledger->db_->Get({}, kLostCommitsKey, &text).ok();
  int format = 0;
  if (!ledger->db_->Get({}, kFormatKey, &text).ok() || !absl::SimpleAtoi(text, &format)) {
    return ledger->Damaged(kFormatKey);
  }
  if (format > kLedgerFormat) {
    return BadInput("ledger ", folder.string(), " has format ", format, ", but this Baton reads up to ", kLedgerFormat,
                    "; upgrade Baton");
  }
  return ledger;
}

absl::StatusOr<std::unique_ptr<Ledger>> Ledger::OpenToWrite(const fs::path& folder, bool patient) {
  const absl::Time deadline = MonotonicNow() + absl::Seconds(patient ? 5 : 0);
  absl::StatusOr<std::unique_ptr<Ledger>> ledger = Open(folder, /*to_write=*/true);
  while (absl::IsUnavailable(ledger.status()) && MonotonicNow() < deadline) {
    absl::SleepFor(absl::Milliseconds(20));
    ledger = Open(folder, /*to_write=*/true);
  }
  RETURN_IF_ERROR(ledger.status());
  if ((*ledger)->lost_commits_) (*ledger)->StageMark(kLostCommitsKey);
  (*ledger)->committed_mark_ =
      UniqueFd(::open((folder / kCommittedFile).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  return ledger;
}

absl::StatusOr<std::unique_ptr<Ledger>> Ledger::OpenToRead(const fs::path& folder) {
  // A live writer may flush and delete a file while we open the ledger. That fails the open or, if the file was a
  // log, hides its commits; either way the set of files changes, and we try again.
  constexpr int kAttempts = 20;
  const auto list_files = [&] {
    std::error_code ignored;
    return std::vector<fs::path>(fs::directory_iterator(folder, ignored), {});
  };
  for (int attempt = 1;; ++attempt) {
    const std::vector<fs::path> before = list_files();
    absl::StatusOr<std::unique_ptr<Ledger>> ledger = Open(folder, /*to_write=*/false);
    if (list_files() == before || attempt == kAttempts) {
      // We may have read a write whose sync had not ended. Nothing may be shown that a power cut could take back.
      for (const fs::path& file : before) {
        if (file.extension() == ".log") SyncPath(file).IgnoreError();
      }
      return ledger;
    }
    absl::SleepFor(absl::Milliseconds(20));
  }
}

void Ledger::Stage(std::string_view kind, std::string_view key, const google::protobuf::MessageLite& message,
                   std::string defaults) {
  std::string value = std::move(defaults);
  if (!message.AppendToString(&value)) {
    staging_error_.Update(absl::ResourceExhaustedError(absl::StrCat("ledger record ", key, " exceeds 2 GiB")));
  }
  staging_error_.Update(FromRocks(staged_->Put(key, value), folder_));
  staged_kinds_.insert(kind);
}

void Ledger::StageMark(std::string_view key) { staging_error_.Update(FromRocks(staged_->Put(key, ""), folder_)); }

// Returns the present time.
int64_t Ledger::StageLastActive() {
  const int64_t now = absl::ToUnixMillis(absl::Now());
  if (std::abs(now - last_active_) >= 1000) {
    last_active_ = now;
    staging_error_.Update(FromRocks(staged_->Put(kLastActiveKey, absl::StrCat(now)), folder_));
  }
  return now;
}

void Ledger::Append(proto::Moment moment) {
  if (!next_moment_) {
    next_moment_ = 0;
    staging_error_.Update(Scan(kMomentPrefix, [this](std::string_view, std::string_view) {
      ++*next_moment_;
      return absl::OkStatus();
    }));
  }
  const int64_t now = StageLastActive();
  if (moment.unix_millis() == 0) moment.set_unix_millis(now);
  Stage("moment", Key(kMomentPrefix, (*next_moment_)++), moment);
}

void Ledger::Append(uint64_t rollout, uint32_t position, const proto::RolloutEvent& event) {
  const auto* field = proto::RolloutEvent::descriptor()->FindFieldByNumber(event.event_case());
  const int64_t now = StageLastActive();
  proto::RolloutEvent time;
  if (!event.has_sampled()) time.set_unix_millis(now);
  Stage(field == nullptr ? "" : field->name(), Key(EventsOf(rollout), position), event, time.SerializeAsString());
  if (position == 0) StageMark(Key(kOpenPrefix, rollout));
  // Unlike Delete, it leaves no tombstone for ReadOpenRollouts to step over.
  if (event.has_settled()) staging_error_.Update(FromRocks(staged_->SingleDelete(Key(kOpenPrefix, rollout)), folder_));
  const proto::ExecResult& result = event.has_setup()          ? event.setup()
                                    : event.has_harness_step() ? event.harness_step().result()
                                                               : event.result();
  for (const proto::FileChange& change : result.changes()) {
    if (!change.blob().empty()) StageMark(absl::StrCat(Key(kBlobPrefix, rollout), "/", change.blob()));
  }
}

void Ledger::ForgetLostCommits() {
  staging_error_.Update(FromRocks(staged_->Delete(kLostCommitsKey), folder_));
  lost_commits_ = false;
}

void Ledger::Put(const proto::Run& run) { Stage("run", kRunKey, run); }

void Ledger::Put(const proto::Progress& progress) { Stage("progress", kProgressKey, progress); }

void Ledger::Put(const proto::Update& update) { Stage("update", Key(kUpdatePrefix, update.batch().update()), update); }

void Ledger::Put(const proto::Evaluation& evaluation) {
  Stage("evaluation", Key(kEvaluationPrefix, evaluation.step()), evaluation);
}

void Ledger::Put(const proto::WeightVersion& weights) {
  Stage("weights", Key(kWeightsPrefix, weights.version()), weights);
}

void Ledger::PassFaultPoints(std::string_view prefix) const {
  for (const std::string_view kind : staged_kinds_) FaultPoint(absl::StrCat(prefix, kind).c_str());
}

absl::Status Ledger::Commit() {
  RETURN_IF_ERROR(staging_error_);
  if (staged_->Count() == 0) return absl::OkStatus();
  PassFaultPoints("before-commit-");
  const absl::Time start = MonotonicNow();
  const absl::Duration cpu_start = ThreadCpuTime();
  rocksdb::WriteOptions options;
  options.sync = true;
  staging_error_ = FromRocks(db_->Write(options, staged_.get()), folder_);
  if (staging_error_.ok()) {
    const std::string mark = absl::StrCat(absl::Dec(db_->GetLatestSequenceNumber(), absl::kZeroPad20), "\n");
    std::ignore = ::pwrite(committed_mark_.get(), mark.data(), mark.size(), 0);
  }
  commit_times_.wall += MonotonicNow() - start;
  commit_times_.cpu += ThreadCpuTime() - cpu_start;
  PassFaultPoints("after-commit-");
  staged_->Clear();
  staged_kinds_.clear();
  return staging_error_;
}

absl::Status Ledger::Damaged(std::string_view key) const {
  return absl::DataLossError(absl::StrCat("ledger ", folder_.string(), ": record ", key, " is missing or damaged"));
}

absl::Status Ledger::Scan(std::string_view prefix,
                          absl::FunctionRef<absl::Status(std::string_view, std::string_view)> visit,
                          uint64_t first) const {
  std::string end(prefix);
  ++end.back();
  const rocksdb::Slice bound(end);
  rocksdb::ReadOptions options;
  options.iterate_upper_bound = &bound;
  const std::unique_ptr<rocksdb::Iterator> cursor(db_->NewIterator(options));
  for (cursor->Seek(Key(prefix, first)); cursor->Valid(); cursor->Next()) {
    RETURN_IF_ERROR(visit(cursor->key().ToStringView(), cursor->value().ToStringView()));
  }
  return FromRocks(cursor->status(), folder_);
}

template <typename Record>
absl::StatusOr<Record> Ledger::Get(std::string_view key) const {
  std::string value;
  const rocksdb::Status status = db_->Get({}, key, &value);
  if (!status.IsNotFound()) RETURN_IF_ERROR(FromRocks(status, folder_));
  Record record;
  if (status.IsNotFound() || !record.ParseFromString(value)) return Damaged(key);
  return record;
}

template <typename Record>
absl::StatusOr<std::vector<Record>> Ledger::GetAll(std::string_view prefix) const {
  std::vector<Record> records;
  RETURN_IF_ERROR(Scan(prefix, [&](std::string_view key, std::string_view value) {
    return records.emplace_back().ParseFromString(value) ? absl::OkStatus() : Damaged(key);
  }));
  return records;
}

absl::StatusOr<proto::Run> Ledger::ReadRun() const { return Get<proto::Run>(kRunKey); }

absl::StatusOr<RunInputs> Ledger::ReadInputs() const {
  RunInputs inputs;
  ASSIGN_OR_RETURN(inputs.run, ReadRun());
  ASSIGN_OR_RETURN(inputs.tasks, GetAll<proto::RunTask>(kTaskPrefix));
  ASSIGN_OR_RETURN(inputs.demonstrations, GetAll<proto::TrainingSequence>(kDemonstrationPrefix));
  if (std::ssize(inputs.tasks) != inputs.run.train_tasks() + inputs.run.eval_tasks()) return Damaged(kTaskPrefix);
  return inputs;
}

absl::StatusOr<proto::RunTask> Ledger::ReadTask(int64_t index) const {
  return Get<proto::RunTask>(Key(kTaskPrefix, index));
}

absl::StatusOr<proto::TrainingSequence> Ledger::ReadDemonstration(int64_t index) const {
  return Get<proto::TrainingSequence>(Key(kDemonstrationPrefix, index));
}

absl::StatusOr<proto::WeightVersion> Ledger::ReadWeights(uint64_t version) const {
  return Get<proto::WeightVersion>(Key(kWeightsPrefix, version));
}

absl::StatusOr<proto::Progress> Ledger::ReadProgress() const { return Get<proto::Progress>(kProgressKey); }

absl::StatusOr<proto::Update> Ledger::ReadUpdate(int64_t update) const {
  return Get<proto::Update>(Key(kUpdatePrefix, update));
}

absl::StatusOr<std::optional<proto::Evaluation>> Ledger::FindEvaluation(int64_t step) const {
  const std::string key = Key(kEvaluationPrefix, step);
  if (std::string value; db_->Get({}, key, &value).IsNotFound()) return std::nullopt;
  return Get<proto::Evaluation>(key);
}

absl::StatusOr<std::vector<proto::Evaluation>> Ledger::ReadEvaluations() const {
  return GetAll<proto::Evaluation>(kEvaluationPrefix);
}

absl::StatusOr<std::vector<uint64_t>> Ledger::ReadOpenRollouts() const {
  std::vector<uint64_t> rollouts;
  RETURN_IF_ERROR(Scan(kOpenPrefix, [&](std::string_view key, std::string_view) {
    const std::string_view number = key.substr(std::string_view(kOpenPrefix).size());
    return absl::SimpleAtoi(number, &rollouts.emplace_back()) ? absl::OkStatus() : Damaged(key);
  }));
  return rollouts;
}

absl::StatusOr<std::vector<proto::Moment>> Ledger::ReadMoments() const { return GetAll<proto::Moment>(kMomentPrefix); }

int64_t Ledger::ReadLastActive() const {
  std::string text;
  int64_t millis = 0;
  return db_->Get({}, kLastActiveKey, &text).ok() && absl::SimpleAtoi(text, &millis) ? millis : 0;
}

absl::StatusOr<absl::flat_hash_set<std::string>> Ledger::ReadBlobIds(uint64_t first_rollout) const {
  absl::flat_hash_set<std::string> ids;
  const auto add = [&](std::string_view key, std::string_view) {
    ids.emplace(key.substr(key.rfind('/') + 1));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Scan(kBlobPrefix, add, first_rollout));
  return ids;
}

absl::Status Ledger::CheckFiles() const { return FromRocks(db_->VerifyChecksum(), folder_); }

absl::Status Ledger::ForEachUpdate(absl::FunctionRef<absl::Status(const proto::Update&)> visit, int64_t first) const {
  proto::Update update;
  const auto parse = [&](std::string_view key, std::string_view value) {
    return update.ParseFromString(value) ? visit(update) : Damaged(key);
  };
  return Scan(kUpdatePrefix, parse, first);
}

absl::Status Ledger::ForEachEvent(uint64_t rollout,
                                  absl::FunctionRef<absl::Status(const proto::RolloutEvent&)> visit) const {
  uint32_t position = 0;
  const std::string prefix = EventsOf(rollout);
  proto::RolloutEvent event;
  RETURN_IF_ERROR(Scan(prefix, [&](std::string_view key, std::string_view value) {
    const std::string expected = Key(prefix, position++);
    return key == expected && event.ParseFromString(value) ? visit(event) : Damaged(expected);
  }));
  return position > 0 ? absl::OkStatus() : Damaged(prefix);
}

}  // namespace baton
