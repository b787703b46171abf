#include "audit/readers/inspect.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "audit/readers/fields.h"
#include "audit/readers/json_stream.h"
#include "audit/readers/labels.h"
#include "audit/readers/logged_call.h"
#include "audit/readers/messages.h"
#include "audit/readers/transcript.h"

namespace baton::audit {
namespace {

class Attachments {
 public:
  Attachments(const Json& sample, Transcript& transcript) : transcript_(transcript) {
    for (const auto& [key, text] : MembersOf(Field(sample, "attachments"))) texts_[key] = TextOf(text);
  }

  void Resolve(Json& object, std::string_view key) {
    for (auto member = object.begin(); object.is_object() && member != object.end(); ++member) {
      if (member.key() == key) Resolve(*member);
    }
  }

 private:
  void Resolve(Json& value) {
    if (value.is_structured()) {
      for (Json& part : value) Resolve(part);
      return;
    }
    std::string_view key = TextOf(value);
    if (!absl::ConsumePrefix(&key, "attachment://") && !absl::ConsumePrefix(&key, "tc://")) return;
    const auto text = texts_.find(key);
    if (text == texts_.end()) return transcript_.AddUnread("An attachment is missing from the log.");
    copied_ += text->second.size();
    if (copied_ > kMaxRecordBytes)
      return transcript_.AddUnread("An attachment is beyond the limit on a record's size.");
    value = text->second;
  }

  Transcript& transcript_;
  absl::flat_hash_map<std::string_view, std::string_view> texts_;
  size_t copied_ = 0;
};

// `messages` is only the last state of the main conversation. Subagents, and what compaction dropped, are in the
// events.
void ReadEvents(Json& events, Attachments& attachments, Transcript& transcript) {
  const bool lacks_replies = !transcript.has_reply();
  for (Json& event : events) {
    const std::string_view kind = TextOf(FirstString(event, {"event"}));
    if (kind == "span_begin" && TextOf(Field(event, "type")) == "scorers") return;  // A grader is not the agent.
    if (kind == "model" && lacks_replies) {
      attachments.Resolve(event, "output");
      for (const Json& choice : ElementsOf(Field(Field(event, "output"), "choices"))) {
        ReadMessage(Field(choice, "message"), transcript);
      }
    } else if (kind == "tool") {
      const std::string id = NameOf(Field(event, "id"));
      if (transcript.has_call(id) && !lacks_replies) continue;
      attachments.Resolve(event, "arguments");
      attachments.Resolve(event, "result");
      if (!transcript.has_call(id)) transcript.AddParsedReply("", "", {CallFromJson(event)});
      transcript.AddResult(id, ContentText(Field(event, "result")));
    }
  }
}

}  // namespace

bool IsInspectSample(const Json& record) {
  return HasField(record, "epoch") && HasField(record, "id") &&
         !FirstField(record, {"input", "target", "scores"}).is_null() &&
         (HasField(record, "messages") || HasField(record, "events"));
}

Trajectory ReadInspectSample(Json& sample) {
  Transcript transcript;
  Attachments attachments(sample, transcript);
  attachments.Resolve(sample, "messages");
  const Json& messages = Field(sample, "messages");
  if (!messages.is_array() && !messages.is_null()) transcript.AddUnread("The sample's messages are not a list.");
  if (ElementsOf(messages).empty() || IsFromAgent(messages.front())) {
    attachments.Resolve(sample, "input");
    const Json& input = Field(sample, "input");
    input.is_array() ? ReadMessages(input, transcript) : transcript.AddInput(TextOf(input));
  }
  ReadMessages(messages, transcript);
  if (Field(sample, "events").is_array()) ReadEvents(sample["events"], attachments, transcript);
  if (!transcript.has_reply()) {
    attachments.Resolve(sample, "output");
    for (const Json& choice : ElementsOf(Field(Field(sample, "output"), "choices"))) {
      ReadMessage(Field(choice, "message"), transcript);
    }
  }
  if (!transcript.has_reply() && messages.empty()) transcript.AddUnread("The sample holds no messages.");

  Trajectory trajectory = std::move(transcript).Finish();
  trajectory.task = NameOf(Field(sample, "id"));
  const int64_t epoch = IntegerOf(Field(sample, "epoch")).value_or(1);
  trajectory.id = epoch == 1 ? trajectory.task : absl::StrCat(trajectory.task, "_epoch_", epoch);
  for (const auto& [scorer, score] : MembersOf(Field(sample, "scores"))) {
    if (!trajectory.reward) trajectory.reward = RewardOf(Field(score, "value"));
  }
  AddLabels(sample, trajectory);
  return trajectory;
}

}  // namespace baton::audit
