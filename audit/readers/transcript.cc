#include "audit/readers/transcript.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "audit/readers/actions.h"
#include "audit/readers/fields.h"
#include "audit/readers/inline_calls.h"
#include "base/fences.h"
#include "base/text.h"

namespace baton::audit {
namespace {

constexpr size_t kMaxUnreadSentences = 20;

// Harnesses state it at the start or the end of a result.
std::optional<int> StatedExitCode(std::string_view output) {
  constexpr size_t kEdge = 160;
  for (const std::string_view edge :
       {output.substr(0, kEdge), output.substr(output.size() - std::min(kEdge, output.size()))}) {
    const std::string lower = absl::AsciiStrToLower(edge);
    for (const std::string_view label : {"<returncode>", "\"returncode\":", "\"exit_code\":", "exit code:",
                                         "[exit code ", "finished with exit code ", "process exited with code "}) {
      const size_t at = lower.find(label);
      if (at == std::string::npos) continue;
      const std::string_view rest =
          absl::StripLeadingAsciiWhitespace(std::string_view(lower).substr(at + label.size()));
      int code = 0;
      if (std::from_chars(rest.data(), rest.data() + rest.size(), code).ec == std::errc()) return code;
    }
  }
  return std::nullopt;
}

// Beside a Python block, a shell block only says how to run it, unless the harness is known to run them.
void RunFencedBlocks(bool is_known, Step& step) {
  std::string script;
  for (const FencedBlock& block : FindFencedBlocks(step.text)) {
    if (!is_known && block.language.starts_with("py")) return;
    if (IsOneOf(block.language, {"bash", "sh", "shell", "mswea_bash_command"})) script += block.body;
  }
  if (script.empty()) return;
  script.pop_back();
  const Json arguments = {{"command", script}};
  step.tool = "bash";
  step.arguments = DumpJson(arguments);
  step.actions = UnderstandCall(step.tool, arguments).value_or(std::vector<Action>());
}

}  // namespace

void Transcript::AddInput(std::string_view text, std::optional<int> exit_code) { AddResult("", text, exit_code); }

void Transcript::AddReply(std::string_view text, std::string reasoning, std::vector<LoggedCall> calls) {
  const auto [thought, said] = SplitThinking(text);
  absl::StrAppend(&reasoning, reasoning.empty() || thought.empty() ? "" : "\n", thought);
  InlineCalls found = calls.empty() ? FindInlineCalls(said) : InlineCalls{std::string(said), std::move(calls)};
  if (found.calls.empty() && !thought.empty()) {
    // Some harnesses run a call wherever it stands.
    found.calls = FindInlineCalls(thought).calls;
    std::erase_if(found.calls, [](const LoggedCall& call) { return call.broken; });
  }
  if (found.calls.empty()) bare_replies_.push_back(trajectory_.steps.size());
  AddParsedReply(std::move(found.text), std::move(reasoning), found.calls);
}

void Transcript::AddParsedReply(std::string text, std::string reasoning, const std::vector<LoggedCall>& calls) {
  std::vector<Step>& steps = trajectory_.steps;
  unanswered_ = steps.size();
  steps.push_back({.text = std::move(text), .reasoning = std::move(reasoning)});
  for (size_t i = 0; i < calls.size(); ++i) AddCall(calls[i], i == 0 ? steps.back() : steps.emplace_back());
  answered_.resize(steps.size());
}

void Transcript::AddCall(const LoggedCall& call, Step& step) {
  const size_t turn = trajectory_.steps.size() - 1;
  made_call_ = true;
  // Some servers give every call of a reply the same id. Their results then come in order.
  if (const auto [known, is_new] = step_of_call_.try_emplace(call.id, turn); !is_new && known->second < unanswered_) {
    known->second = turn;
  }
  step.tool = call.tool.empty() ? "unknown" : call.tool;
  std::optional<Json> decoded;
  if (call.arguments.is_string() && !call.broken) decoded = DecodeArguments(TextOf(call.arguments));
  const bool is_broken = call.broken || (call.arguments.is_string() && !decoded);
  const Json& arguments = decoded ? *decoded : call.arguments;
  step.arguments = DumpJson(arguments);
  std::optional<std::vector<Action>> actions = is_broken ? std::nullopt : UnderstandCall(call.tool, arguments);
  if (actions) {
    step.actions = *std::move(actions);
    return;
  }
  constexpr size_t kLongestQuotedName = 60;
  const std::string to = call.tool.empty() ? "" : " to " + ToValidUtf8(call.tool.substr(0, kLongestQuotedName));
  AddUnread(is_broken ? absl::StrCat("The call", to, " in turn ", turn, " could not be parsed.")
                      : absl::StrCat("What the call", to, " in turn ", turn, " does is not known."));
}

void Transcript::AddResult(std::string_view call_id, std::string_view text, std::optional<int> exit_code) {
  if (!has_reply()) return absl::StrAppend(&trajectory_.prompt, trajectory_.prompt.empty() ? "" : "\n\n", text);
  if (const auto call = step_of_call_.find(call_id); !call_id.empty() && call != step_of_call_.end()) {
    if (!answered_[call->second]) return Answer(call->second, text, exit_code);
    const bool may_be_for_another = call->second >= unanswered_ && !answered_.back();
    if (!may_be_for_another && trajectory_.steps[call->second].output == text) return;  // A copy.
  }
  while (unanswered_ + 1 < answered_.size() && answered_[unanswered_]) ++unanswered_;
  Answer(unanswered_, text, exit_code);
}

void Transcript::AddJointResult(std::string_view text, std::optional<int> exit_code) {
  if (has_reply()) unanswered_ = answered_.size() - 1;
  AddResult("", text, exit_code);
}

void Transcript::Answer(size_t index, std::string_view text, std::optional<int> exit_code) {
  Step& step = trajectory_.steps[index];
  absl::StrAppend(&step.output, step.output.empty() || text.empty() ? "" : "\n", text);
  if (!step.exit_code) step.exit_code = exit_code;
  answered_[index] = true;
}

void Transcript::AddUnread(std::string sentence) {
  if (++unread_ <= kMaxUnreadSentences) trajectory_.unread.push_back(std::move(sentence));
}

Trajectory Transcript::Finish() && {
  if (runs_fences_ || !made_call_) {
    for (const size_t index : bare_replies_) RunFencedBlocks(runs_fences_, trajectory_.steps[index]);
  }
  for (Step& step : trajectory_.steps) {
    if (!step.exit_code && !step.tool.empty()) step.exit_code = StatedExitCode(step.output);
  }
  if (unread_ > kMaxUnreadSentences) {
    trajectory_.unread.push_back(absl::StrCat(unread_ - kMaxUnreadSentences, " more parts could not be read."));
  }
  return std::move(trajectory_);
}

}  // namespace baton::audit
