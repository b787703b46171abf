#include "rollout/monitor/tensorboard_log.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "base/files.h"
#include "base/status.h"
#include "proto/tensorboard.pb.h"
#include "rollout/job/job.h"

namespace baton {
namespace {

constexpr char kWarmStartSeries[] = "warm_start";
constexpr char kTrainSeries[] = "train";
constexpr char kEvalSeries[] = "eval";

template <typename Integer>
std::string LittleEndian(Integer value) {
  std::string bytes(sizeof(value), '\0');
  std::memcpy(bytes.data(), &value, sizeof(value));
  return bytes;
}

std::string MaskedChecksum(std::string_view bytes) {
  const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return LittleEndian<uint32_t>(((crc >> 15) | (crc << 17)) + 0xa282ead8);
}

// A TFRecord.
std::string Framed(std::string_view data) {
  const std::string length = LittleEndian<uint64_t>(data.size());
  return absl::StrCat(length, MaskedChecksum(length), data, MaskedChecksum(data));
}

// Empty at the file's end, and at a record that is torn or damaged.
std::string ReadRecord(std::istream& file) {
  constexpr size_t kHeadBytes = 12;
  constexpr size_t kTailBytes = 4;
  constexpr uint64_t kMaxDataBytes = 64 << 20;
  std::string record(kHeadBytes, '\0');
  uint64_t length = 0;
  if (!file.read(record.data(), kHeadBytes)) return "";
  std::memcpy(&length, record.data(), sizeof(length));
  if (length > kMaxDataBytes) return "";
  record.resize(kHeadBytes + length + kTailBytes);
  if (!file.read(&record[kHeadBytes], static_cast<std::streamsize>(length + kTailBytes))) return "";
  return record == Framed(std::string_view(record).substr(kHeadBytes, length)) ? record : "";
}

std::string VersionRecord() {
  proto::TensorBoardEvent event;
  event.set_file_version("brain.Event:2");
  return Framed(event.SerializeAsString());
}

std::string ScalarsRecord(int64_t step, int64_t unix_millis,
                          const google::protobuf::Map<std::string, double>& metrics) {
  proto::TensorBoardEvent event;
  event.set_wall_time(static_cast<double>(unix_millis) / 1000);
  event.set_step(step);
  for (const auto& [name, value] : std::map<std::string, double>(metrics.begin(), metrics.end())) {
    proto::TensorBoardEvent::Summary::Value& scalar = *event.mutable_summary()->add_value();
    scalar.set_tag(name);
    scalar.set_simple_value(static_cast<float>(value));
  }
  return Framed(event.SerializeAsString());
}

std::string RecordOf(const proto::Evaluation& evaluation) {
  return ScalarsRecord(evaluation.step(), evaluation.unix_millis(), evaluation.metrics());
}

std::string RecordOf(const proto::Update& update, const proto::Run& run) {
  const int64_t number = update.batch().update();
  return ScalarsRecord(number <= WarmStartSteps(run) ? number : StepAt(run, number), update.unix_millis(),
                       update.metrics());
}

absl::Status AppendRecord(const fs::path& path, const std::string& record) {
  std::error_code missing;
  const bool is_new = fs::file_size(path, missing) == 0 || missing;
  if (is_new) RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  std::ofstream file(path, std::ios::binary | std::ios::app);
  file << (is_new ? VersionRecord() : "") << record << std::flush;
  return file ? absl::OkStatus() : ErrnoError("cannot write " + path.string());
}

// Leaves the file with the records 0 to `count` - 1, and asks only for those that it lacks and for its last.
absl::Status Level(const fs::path& path, int64_t count,
                   absl::FunctionRef<absl::StatusOr<std::string>(int64_t index)> record_at) {
  int64_t kept = 0;
  if (std::ifstream file(path, std::ios::binary); file) {
    uint64_t size = ReadRecord(file) == VersionRecord() ? VersionRecord().size() : 0;
    std::string last;
    for (; size > 0 && kept < count; ++kept) {
      std::string record = ReadRecord(file);
      if (record.empty()) break;
      size += record.size();
      last = std::move(record);
    }
    if (kept > 0 && record_at(kept - 1).value_or("") != last) size = kept = 0;
    std::error_code error;
    fs::resize_file(path, size, error);
    if (error) return absl::UnavailableError(absl::StrCat("cannot write ", path.string(), ": ", error.message()));
  }
  for (; kept < count; ++kept) {
    ASSIGN_OR_RETURN(const std::string record, record_at(kept));
    RETURN_IF_ERROR(AppendRecord(path, record));
  }
  return absl::OkStatus();
}

}  // namespace

// Readers look for ".tfevents." in a name. The usual time and host would make a new file of each resume.
fs::path TensorBoardLog::PathOf(const char* series) const {
  return folder_.tensorboard() / series / "events.out.tfevents.0.baton";
}

absl::Status TensorBoardLog::Checked(absl::Status status) {
  is_level_ = status.ok();
  return status;
}

absl::Status TensorBoardLog::CatchUp(const Ledger& ledger) {
  if (!run_.job().metrics().tensorboard()) return absl::OkStatus();
  const auto level_updates = [&](const char* series, int64_t after, int64_t last) {
    return Level(PathOf(series), last - after, [&](int64_t index) -> absl::StatusOr<std::string> {
      ASSIGN_OR_RETURN(const proto::Update update, ledger.ReadUpdate(after + index + 1));
      return RecordOf(update, run_);
    });
  };
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger.ReadProgress());
  ASSIGN_OR_RETURN(const std::vector<proto::Evaluation> evaluations, ledger.ReadEvaluations());
  const int64_t inherited = run_.branch().checkpoint().updates();
  const int64_t updates = progress.position().updates();
  RETURN_IF_ERROR(level_updates(kWarmStartSeries, inherited, std::min(updates, WarmStartSteps(run_))));
  RETURN_IF_ERROR(level_updates(kTrainSeries, std::max(inherited, WarmStartSteps(run_)), updates));
  return Checked(Level(PathOf(kEvalSeries), std::ssize(evaluations),
                       [&](int64_t index) -> absl::StatusOr<std::string> { return RecordOf(evaluations[index]); }));
}

absl::Status TensorBoardLog::OnUpdate(const proto::Update& update) {
  if (!is_level_) return absl::OkStatus();
  const char* series = update.batch().update() <= WarmStartSteps(run_) ? kWarmStartSeries : kTrainSeries;
  return Checked(AppendRecord(PathOf(series), RecordOf(update, run_)));
}

absl::Status TensorBoardLog::OnEvaluation(const proto::Evaluation& evaluation) {
  return is_level_ ? Checked(AppendRecord(PathOf(kEvalSeries), RecordOf(evaluation))) : absl::OkStatus();
}

}  // namespace baton
