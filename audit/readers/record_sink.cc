#include "audit/readers/record_sink.h"

#include "absl/strings/str_cat.h"
#include "audit/readers/messages.h"
#include "audit/readers/records.h"

namespace baton::audit {

void RecordSink::AddRecord(Json& record, const Json& outer) {
  const bool is_log = IsLogRecord(record);
  if (!is_log && (IsMessage(record) || !messages_.empty()) && messages_.size() < kMaxLooseMessages) {
    return messages_.push_back(std::move(record));
  }
  EndConversation();
  Read(record, outer);
}

void RecordSink::EndConversation() {
  if (messages_.empty()) return;
  Json conversation = std::exchange(messages_, {});
  Read(conversation, Json());
}

void RecordSink::NoteBrokenMessage() {
  if (!messages_.empty()) messages_.emplace_back();
}

void RecordSink::Read(Json& record, const Json& outer) {
  const absl::Status status =
      ReadRecord(record, outer, origin_, [&](Trajectory trajectory) { Deliver(std::move(trajectory)); });
  if (status.ok()) return;
  if (!absl::IsNotFound(status) || trajectories_ > 0) return AddError(status);
  ++position_;
  ++useless_in_a_row_;
  strangers_.push_back(Placed(status.message()));
}

void RecordSink::Deliver(Trajectory trajectory) {
  for (const std::string& message : std::exchange(strangers_, {})) Report(message);
  ReleaseFirst(/*is_alone=*/false);
  ++position_;
  ++trajectories_;
  useless_in_a_row_ = 0;
  trajectory.file = origin_.path;
  if (trajectory.id.empty() && position_ == 1) {
    first_ = std::move(trajectory);
    return;
  }
  if (trajectory.id.empty()) trajectory.id = absl::StrCat(origin_.name, ":", position_);
  visitor_.on_trajectory(std::move(trajectory));
}

void RecordSink::ReleaseFirst(bool is_alone) {
  if (!first_) return;
  first_->id = absl::StrCat(origin_.name, is_alone ? "" : ":1");
  visitor_.on_trajectory(*std::exchange(first_, std::nullopt));
}

void RecordSink::AddError(const absl::Status& error) {
  ReleaseFirst(/*is_alone=*/false);
  NoteBrokenMessage();
  position_ += messages_.empty();
  ++useless_in_a_row_;
  Report(Placed(error.message()));
}

void RecordSink::Report(const std::string& message) {
  if (++errors_ <= kMaxReportedErrors) visitor_.on_error(origin_.path, message);
}

std::string RecordSink::Placed(std::string_view message) const {
  return absl::StrCat(entry_, entry_.empty() ? "" : ": ", line_ == 0 ? "" : absl::StrCat("line ", line_, ": "),
                      message);
}

void RecordSink::Finish() {
  EndConversation();
  ReleaseFirst(/*is_alone=*/true);
  if (trajectories_ == 0 && errors_ == 0) {
    if (!complaint_.empty()) return Report(complaint_);
    if (origin_.in_folder) return visitor_.on_skipped(origin_.path, reason_to_skip_);
    return Report(strangers_.empty() ? reason_to_skip_ : strangers_.front());
  }
  if (errors_ > kMaxReportedErrors) {
    visitor_.on_error(origin_.path, absl::StrCat(errors_ - kMaxReportedErrors, " more records could not be read"));
  }
  if (gave_up()) {
    visitor_.on_error(origin_.path, absl::StrCat(kMaxUselessInARow, " records in a row held no trajectory, ",
                                                 "so the rest is not read"));
  }
}

}  // namespace baton::audit
