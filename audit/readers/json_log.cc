#include "audit/readers/json_log.h"

#include <algorithm>

#include "audit/readers/json_stream.h"
#include "audit/readers/loose_json.h"
#include "audit/readers/records.h"
#include "base/status.h"

namespace baton::audit {
namespace {

class JsonLogReader {
 public:
  JsonLogReader(Bytes& text, RecordSink& sink) : stream_(text), sink_(sink) {}

  void Read() {
    const bool is_blank = !stream_.Peek();
    while (NextRecord()) {
      if (const absl::Status status = ReadDocument(); !status.ok()) {
        sink_.AddError(status);
        stream_.SkipToOpening(0);
      }
      stream_.Take(',');
    }
    absl::Status failure = stream_.TakeFailure();
    if (failure.ok() && is_blank) failure = BadInput("it is empty");
    sink_.SetLine(is_blank ? 0 : stream_.marked_line());
    if (!failure.ok()) sink_.AddError(failure);
    sink_.EndConversation();
    sink_.SetLine(0);
  }

 private:
  bool NextRecord() {
    stream_.Mark();
    if (std::exchange(trajectories_, sink_.trajectories()) != sink_.trajectories()) stream_.RenewAllowance();
    sink_.SetLine(stream_.marked_line());
    return stream_.Peek() && !sink_.gave_up();
  }

  absl::Status ReadDocument() {
    if (stream_.Take('{')) return ReadObject();
    if (!stream_.Take('[')) return stream_.Expected("'{' or '['");
    sink_.EndConversation();
    const absl::Status status = ReadElements(Json());
    if (!status.ok()) sink_.NoteBrokenMessage();
    sink_.EndConversation();
    return status;
  }

  // Up to and with the closing bracket.
  absl::Status ReadElements(const Json& outer) {
    while (!stream_.Take(']')) {
      if (!NextRecord()) return sink_.gave_up() ? absl::OkStatus() : stream_.Expected("']'");
      absl::StatusOr<Json> element = stream_.Value();
      if (element.ok()) {
        sink_.AddRecord(*element, outer);
        stream_.Mark();
        if (!stream_.Take(',') && stream_.Peek() != ']' && !stream_.marked_indent()) {
          return stream_.Expected("',' or ']'");
        }
        continue;
      }
      const std::optional<size_t> indent = stream_.marked_indent();
      if (!indent) return BadInput(element.status().message(), "; the array is not read beyond it");
      stream_.SkipToOpening(*indent);
      if (!stream_.Peek()) return element.status();
      sink_.AddError(element.status());
    }
    return absl::OkStatus();
  }

  // Member by member, since one of them may hold more records than memory does.
  absl::Status ReadObject() {
    JsonMembers members;
    bool held_records = false;
    while (!stream_.Take('}')) {
      if (stream_.Peek() != '"') return stream_.Expected("a key in double quotes");
      ASSIGN_OR_RETURN(const Json key, stream_.Value());
      if (!stream_.Take(':')) return stream_.Expected("':'");
      if (IsCollectionKey(key.get_ref<const std::string&>()) && TakeStartOfRecords()) {
        JsonMembers so_far(members.begin(), members.begin() + std::min(std::ssize(members), kMostOuterMembers));
        RETURN_IF_ERROR(ReadElements(TakeObject(so_far)));
        if (sink_.gave_up()) return absl::OkStatus();
        held_records = true;
      } else {
        ASSIGN_OR_RETURN(Json value, stream_.Value());
        members.emplace_back(key, std::move(value));
      }
      if (members.size() > kMaxJsonValues) return BadInput("the object has too many members");
      if (!stream_.Take(',') && stream_.Peek() != '}') return stream_.Expected("',' or '}'");
    }
    Json record = TakeObject(members);
    if (!held_records || IsLogRecord(record)) sink_.AddRecord(record);
    return absl::OkStatus();
  }

  // Takes the opening bracket of an array whose first element is a record, or is broken.
  bool TakeStartOfRecords() {
    const size_t start = stream_.offset();
    bool holds_records = false;
    if (stream_.Take('[') && (stream_.Peek() == '{' || stream_.Peek() == '[')) {
      const std::optional<Json> first = stream_.TryValue();
      holds_records = !first || IsLogRecord(*first);
    }
    stream_.Seek(start);
    return holds_records && stream_.Take('[');
  }

  JsonStream stream_;
  RecordSink& sink_;
  int64_t trajectories_ = 0;
};

}  // namespace

void ReadJsonLog(Bytes& text, RecordSink& sink) { JsonLogReader(text, sink).Read(); }

}  // namespace baton::audit
