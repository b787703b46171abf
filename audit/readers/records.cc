#include "audit/readers/records.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_join.h"
#include "audit/readers/atif.h"
#include "audit/readers/chat_records.h"
#include "audit/readers/fields.h"
#include "audit/readers/inspect.h"
#include "audit/readers/labels.h"
#include "audit/readers/loose_json.h"
#include "audit/readers/messages.h"
#include "audit/readers/prime_traces.h"
#include "base/status.h"

namespace baton::audit {
namespace {

using Delivery = absl::FunctionRef<void(Trajectory)>;

absl::StatusOr<Trajectory> ReadSingle(Json& record, const Json& outer, const Origin& origin) {
  if (IsAtif(record)) return ReadAtif(record, origin);
  const bool is_in_inspect_log = Field(outer, "eval").is_object() && HasField(record, "messages");
  if (IsInspectSample(record) || is_in_inspect_log) return ReadInspectSample(record);
  if (IsExportedRollout(record)) return ReadExportedRollout(record);
  if (IsConversation(record)) return ReadConversation(record, origin);
  return ReadTrainerRow(record, outer, origin);
}

// Something that holds an agent's work must not be skipped as if it were a settings file.
absl::Status WhyNotRead(const Json& record) {
  if (HasField(record, "messages")) return BadInput("`messages` is not a list of messages with roles");
  if (Field(record, "eval").is_object() && HasField(record, "status")) {
    return BadInput("the Inspect log holds no samples");
  }
  for (const std::string_view key : {"completion_ids", "response_ids", "responses"}) {
    if (Field(record, key).is_array()) return BadInput("the record holds token ids and no text; decode them first");
  }
  const auto holds_objects = [&](std::string_view key) {
    const Json::array_t& elements = ElementsOf(Field(record, key));
    return !elements.empty() && elements.front().is_object();
  };
  if (std::ranges::any_of(Words{"trajectory", "history", "conversation", "turns", "tool_calls"}, holds_objects) ||
      IsMessage(FirstField(record, {"message", "payload"})) ||
      (HasField(record, "action") && HasField(record, "args"))) {
    return BadInput("it seems to be a log, but not in a known format; convert it to ATIF or OpenAI messages");
  }
  constexpr size_t kQuotedKeys = 6;
  std::vector<std::string> keys;
  for (const auto& [key, value] : MembersOf(record)) {
    if (keys.size() < kQuotedKeys) keys.push_back(NameOf(key));
  }
  return absl::NotFoundError(
      absl::StrCat("not a log in a known format: ", keys.empty() ? "it has no fields" : "its fields include ",
                   absl::StrJoin(keys, ", ")));
}

bool IsCollection(const Json& value) {
  return std::ranges::any_of(ElementsOf(value),
                             [](const Json& element) { return IsLogRecord(element) || IsCollection(element); });
}

// Under a key that promises nothing, a prompt, or an input with its output, is more likely part of a task.
bool IsPlainlyLog(const Json& value) {
  if (value.is_object()) return IsAtif(value) || IsConversation(value);
  return IsMessageList(value) && std::ranges::any_of(value, IsFromAgent);
}

// Unwraps arrays of records, and objects that hold records under keys of their own choosing.
absl::Status ReadWrapped(Json& wrapper, const Json& outer, const Origin& origin, Delivery deliver) {
  absl::Status status;
  if (IsCollection(wrapper)) {
    for (int number = 1; Json& element : wrapper) {
      const absl::Status read = ReadRecord(element, outer, origin, deliver);
      if (!read.ok()) status.Update(BadInput("record ", number, ": ", read.message()));
      ++number;
    }
    return status;
  }
  std::vector<Json*> held;
  JsonMembers labels;
  for (auto member = wrapper.begin(); wrapper.is_object() && member != wrapper.end(); ++member) {
    const Json& first = ElementsOf(*member).empty() ? *member : member->front();
    if (IsPlainlyLog(*member) || IsPlainlyLog(first) || (IsCollectionKey(member.key()) && IsCollection(*member))) {
      held.push_back(&*member);
    } else if (std::ssize(labels) < kMostOuterMembers) {
      labels.emplace_back(member.key(), *member);
    }
  }
  if (held.empty()) return WhyNotRead(wrapper);
  const Json around = TakeObject(labels);
  const std::string id = held.size() == 1 && IsLogRecord(*held.front()) ? IdOf(around) : "";
  for (Json* record : held) {
    status.Update(ReadRecord(*record, around, origin, [&](Trajectory trajectory) {
      if (trajectory.id.empty()) trajectory.id = id;
      deliver(std::move(trajectory));
    }));
  }
  return status;
}

}  // namespace

bool IsLogRecord(const Json& record) {
  return IsConversation(record) || IsAtif(record) || IsInspectSample(record) || IsExportedRollout(record) ||
         IsTraceOrEpisode(record) || IsTrainerRow(record);
}

bool IsCollectionKey(std::string_view key) {
  return IsOneOf(key, {"samples", "trajectories", "rollouts", "episodes", "records", "results", "outputs", "rows",
                       "data", "items", "logs"});
}

absl::Status ReadRecord(Json& record, const Json& outer, const Origin& origin, Delivery deliver) {
  if (!IsLogRecord(record)) return ReadWrapped(record, outer, origin, deliver);
  std::vector<Trajectory> trajectories;
  if (IsTraceOrEpisode(record)) {
    trajectories = ReadTraces(record);
  } else {
    ASSIGN_OR_RETURN(trajectories.emplace_back(), ReadSingle(record, outer, origin));
  }
  for (Trajectory& trajectory : trajectories) {
    AddLabels(outer, trajectory);
    if (!trajectory.training_step) trajectory.training_step = StepInPath(origin.path);
    deliver(std::move(trajectory));
  }
  return absl::OkStatus();
}

}  // namespace baton::audit
