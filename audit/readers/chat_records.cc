#include "audit/readers/chat_records.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "audit/readers/chat_text.h"
#include "audit/readers/fields.h"
#include "audit/readers/labels.h"
#include "audit/readers/loose_json.h"
#include "audit/readers/messages.h"
#include "audit/readers/transcript.h"
#include "base/status.h"

namespace baton::audit {
namespace {

// Tables often keep a list of messages as a string of JSON.
bool SpellsMessageList(const Json& value) {
  const std::string_view start = TextOf(value).substr(0, 16);
  return start.starts_with("[{\"") && IsMessageList(ParseLooseJson(TextOf(value)).value_or(nullptr));
}

bool HoldsMessages(const Json& value) { return IsMessageList(value) || SpellsMessageList(value); }

// Null if it has none.
const Json* MessagesIn(const Json& record) {
  if (IsMessageList(record)) return &record;
  for (const std::string_view key : {"messages", "conversation", "conversations", "history", "transcript", "chat"}) {
    if (HoldsMessages(Field(record, key))) return &Field(record, key);
  }
  if (IsMessageList(Field(record, "trajectory"))) return &Field(record, "trajectory");
  const Json& requested = Field(FirstField(record, {"request", "body"}), "messages");
  return IsMessageList(requested) ? &requested : nullptr;
}

const Json& PromptIn(const Json& row) { return FirstField(row, {"prompt", "input", "prompts", "query", "question"}); }

const Json& ResponseIn(const Json& row) {
  return FirstField(row, {"completion", "response", "output", "responses", "generation", "choices"});
}

// Text, messages, one message, or an API's whole answer.
void ReadResponse(const Json& response, Transcript& transcript) {
  if (SpellsMessageList(response)) return ReadMessages(*ParseLooseJson(TextOf(response)), transcript);
  if (response.is_string()) return ReadChatText("", TextOf(response), transcript);
  if (const Json& inner = FirstField(response, {"choices", "message", "body"}); inner.is_structured()) {
    return ReadResponse(inner, transcript);
  }
  if (response.is_object()) return ReadMessage(response, transcript);
  if (!response.is_array() && !response.is_null()) return transcript.AddUnread("The response is not text.");
  for (const Json& part : ElementsOf(response)) {
    if (part.is_number()) return transcript.AddUnread("The response is token ids, with no text.");
    ReadResponse(part, transcript);
  }
}

// Whether a response beside the messages follows them. It may only repeat them.
bool Continues(const Json& messages, const Json& response) {
  if (IsFromAgent(messages.back())) return false;
  if (IsMessageList(response)) return response.back() != messages.back();
  return std::ranges::none_of(messages, [&](const Json& message) { return Field(message, "content") == response; });
}

Trajectory FinishRecord(Transcript transcript, const Json& record) {
  Trajectory trajectory = std::move(transcript).Finish();
  trajectory.id = IdOf(record);
  AddLabels(record, trajectory);
  return trajectory;
}

}  // namespace

bool IsConversation(const Json& record) {
  return MessagesIn(record) != nullptr || TextOf(Field(record, "trajectory_format")).starts_with("mini-swe-agent");
}

absl::StatusOr<Trajectory> ReadConversation(const Json& record, const Origin& origin) {
  const Json* held = MessagesIn(record);
  if (held == nullptr) return BadInput("the trajectory has no list of messages");
  const Json parsed = held->is_string() ? *ParseLooseJson(TextOf(*held)) : Json();
  const Json& messages = held->is_string() ? parsed : *held;
  const bool is_mini = TextOf(Field(record, "trajectory_format")).starts_with("mini-swe-agent");

  Transcript transcript;
  if (is_mini) transcript.RunFencedCommands();
  if (const Json& system = Field(record, "system"); !system.is_null()) transcript.AddInput(ContentText(system));
  if (IsFromAgent(messages.front()) && PromptIn(record).is_string()) transcript.AddInput(TextOf(PromptIn(record)));
  ReadMessages(messages, transcript);
  if (!transcript.has_reply() || Continues(messages, ResponseIn(record))) ReadResponse(ResponseIn(record), transcript);
  Trajectory trajectory = FinishRecord(std::move(transcript), record);
  if (trajectory.id.empty()) trajectory.id = NameOf(FirstString(record, {"rollout_id", "session_id"}));
  // mini-swe-agent names a file after its instance.
  const std::string file = origin.path.filename();
  if (std::string_view name = file; is_mini && trajectory.task.empty() && absl::ConsumeSuffix(&name, ".traj.json")) {
    trajectory.task = name;
  }
  return trajectory;
}

bool IsTrainerRow(const Json& record) {
  const Json& prompt = PromptIn(record);
  const Json& response = ResponseIn(record);
  if (IsMessageList(response) || HasRoleTokens(TextOf(Field(record, "text")))) return true;
  // prime-rl saves a rollout that failed with no completion.
  const bool has_response = response.is_string() || response.is_structured() || HasField(record, "completion");
  return (prompt.is_string() || IsMessageList(prompt)) && has_response;
}

Trajectory ReadTrainerRow(const Json& row, const Json& outer, const Origin& origin) {
  const Json& prompt = PromptIn(row).is_null() ? Field(row, "text") : PromptIn(row);
  const Json& response = ResponseIn(row);
  Transcript transcript;
  if (HoldsMessages(prompt)) {
    ReadResponse(prompt, transcript);
    ReadResponse(response, transcript);
  } else {
    const bool is_text = response.is_string() && !SpellsMessageList(response);
    ReadChatText(TextOf(prompt), is_text ? TextOf(response) : "", transcript);
    if (!is_text) ReadResponse(response, transcript);
  }
  Trajectory trajectory = FinishRecord(std::move(transcript), row);
  if (!trajectory.training_step) trajectory.training_step = IntegerOf(Field(outer, "rollout_id"));
  if (!trajectory.training_step) trajectory.training_step = StepInPath(origin.path);
  if (!trajectory.training_step) trajectory.training_step = StepInDumpName(origin.path);
  if (!trajectory.training_step) trajectory.training_step = IntegerOf(Field(row, "rollout_id"));
  return trajectory;
}

bool IsExportedRollout(const Json& record) {
  const Json& turns = Field(record, "turns");
  return turns.is_array() && (turns.empty() ? HasField(record, "end_reason") : HasField(turns.front(), "command"));
}

Trajectory ReadExportedRollout(const Json& rollout) {
  Transcript transcript;
  transcript.AddInput(TextOf(Field(rollout, "prompt")));
  for (const Json& turn : Field(rollout, "turns")) {
    if (!turn.is_object()) transcript.AddUnread("A turn is not an object.");
    std::vector<LoggedCall> calls;
    if (const Json& command = Field(turn, "command"); Field(turn, "tool").is_string()) {
      calls.push_back({.tool = Field(turn, "tool").get<std::string>(), .arguments = Field(turn, "arguments")});
    } else if (!command.is_null()) {
      calls.push_back({.tool = "bash", .arguments = {{"command", command}}});
    }
    transcript.AddParsedReply(std::string(TextOf(Field(turn, "text"))), std::string(TextOf(Field(turn, "reasoning"))),
                              calls);
    transcript.AddResult("", TextOf(Field(turn, "output")), ExitCodeIn(turn));
  }
  Trajectory trajectory = FinishRecord(std::move(transcript), rollout);
  trajectory.training_step = IntegerOf(Field(rollout, "trained_at_step"));
  const std::optional<int64_t> started_after = IntegerOf(Field(rollout, "started_after_step"));
  if (!trajectory.training_step && started_after && Field(rollout, "held_out") != true)
    trajectory.training_step = *started_after + 1;
  return trajectory;
}

}  // namespace baton::audit
