// Turns one file's records and errors into calls of the visitor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "audit/readers/origin.h"
#include "audit/readers/readers.h"
#include "base/json.h"

namespace baton::audit {

// A record that is no log is an error in a file that holds trajectories. A file of nothing else is skipped.
class RecordSink {
 public:
  RecordSink(const Origin& origin, const LogVisitor& visitor) : origin_(origin), visitor_(visitor) {}

  // The place that errors name. 0 and "" are none.
  void SetLine(int64_t line) { line_ = line; }
  void SetEntry(std::string name) { entry_ = std::move(name); }

  // `outer` is the object that holds the record's array. Records that are single messages form one conversation.
  void AddRecord(Json& record, const Json& outer = Json());
  void EndConversation();
  void NoteBrokenMessage();
  void AddError(const absl::Status& error);

  // What to say if the file yields neither a trajectory nor an error: as an error, or as the reason to skip it.
  void ExpectTrajectories(std::string complaint) { complaint_ = std::move(complaint); }
  void SetReasonToSkip(std::string reason) { reason_to_skip_ = std::move(reason); }

  void Finish();

  int64_t trajectories() const { return trajectories_; }
  // So many records in a row were of no use that reading should stop.
  bool gave_up() const { return useless_in_a_row_ >= kMaxUselessInARow; }

 private:
  static constexpr int64_t kMaxUselessInARow = 10'000;
  static constexpr int64_t kMaxReportedErrors = 100;
  static constexpr size_t kMaxLooseMessages = 100'000;

  void Read(Json& record, const Json& outer);
  void Deliver(Trajectory trajectory);
  void ReleaseFirst(bool is_alone);
  void Report(const std::string& message);
  std::string Placed(std::string_view message) const;

  const Origin& origin_;
  const LogVisitor& visitor_;
  int64_t line_ = 0;
  std::string entry_;
  std::string complaint_;
  std::string reason_to_skip_ = "it holds JSON, but no log in a known format";

  int64_t position_ = 0;  // Counts trajectories and failed records, so that in plain JSON Lines it is the line.
  int64_t trajectories_ = 0;
  int64_t errors_ = 0;
  int64_t useless_in_a_row_ = 0;
  std::vector<std::string>
      strangers_;                    // Errors for the records that were no logs, until a trajectory makes them count.
  std::optional<Trajectory> first_;  // With no id. What it gets depends on whether it is alone.
  Json::array_t messages_;
};

}  // namespace baton::audit
