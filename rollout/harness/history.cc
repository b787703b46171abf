#include "rollout/harness/history.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "rollout/harness/replies.h"

namespace baton {

std::optional<Continuation> FindContinuation(const Rollout& rollout, const ParsedRequest& request) {
  const std::vector<Message>& messages = request.chat.messages;
  size_t after = messages.size();
  while (after > 0 && messages[after - 1].role != Role::kAssistant) --after;
  if (after == 0 || rollout.turns.empty()) return std::nullopt;
  const std::string reply = CanonicalMessage(messages[after - 1]);
  const auto has_reply = [&](const Turn& turn) { return CanonicalMessage(SentMessage(turn.reply)) == reply; };
  const int last = static_cast<int>(rollout.turns.size()) - 1;
  for (int index = last; index >= 0; --index) {
    const Turn& turn = rollout.turns[index];
    if (turn.end == rollout.SequenceAt(turn.sequence).size() &&
        rollout.harness_steps[turn.harness_step].request().history_digest() == request.history_digests[after - 1] &&
        has_reply(turn)) {
      return Continuation{.turn = index, .first_new_message = after, .extends_sequence = true};
    }
  }
  if (!has_reply(rollout.turns.back())) return std::nullopt;
  return Continuation{.turn = last, .first_new_message = after};
}

std::vector<std::string> CallOutputs(const Rollout& rollout, const ParsedRequest& request,
                                     const Continuation& continuation) {
  const std::vector<Message>& messages = request.chat.messages;
  std::vector<std::string> outputs(rollout.turns[continuation.turn].results.size());
  size_t call = 0;
  for (size_t i = continuation.first_new_message; i < messages.size(); ++i) {
    const bool is_result = messages[i].role == Role::kTool && call < outputs.size();
    std::string& output = is_result ? outputs[call++] : outputs.back();
    absl::StrAppend(&output, output.empty() ? "" : "\n", messages[i].content);
  }
  return outputs;
}

const Turn* FindEarlierAnswer(const Rollout& rollout, const ParsedRequest& request) {
  const auto found = std::ranges::find_if(rollout.turns, [&](const Turn& turn) {
    return rollout.harness_steps[turn.harness_step].request_digest() == request.digest;
  });
  return found == rollout.turns.end() ? nullptr : &*found;
}

}  // namespace baton
