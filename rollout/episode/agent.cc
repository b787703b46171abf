#include "rollout/episode/agent.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "rollout/episode/commands.h"
#include "rollout/episode/tools.h"
#include "rollout/job/job.h"
#include "rollout/tasks/program.h"

namespace baton {
namespace {

using Event = proto::RolloutEvent;

Event CallEvent(proto::Call call) {
  Event event;
  *event.mutable_reply()->add_calls() = std::move(call);
  return event;
}

Event ContextEvent(const std::vector<int32_t>& tokens) {
  Event event;
  event.mutable_context()->mutable_tokens()->Assign(tokens.begin(), tokens.end());
  return event;
}

Event AnswerEvent(std::string_view answer) {
  Event event;
  event.mutable_stopped()->set_reason(proto::FINISHED);
  event.mutable_stopped()->set_answer(answer);
  return event;
}

class NoopAgent : public Agent {
 public:
  AgentMove Next(const Rollout&, const proto::RunTask&) const override { return AnswerEvent(""); }
};

// Its answer is what the solution printed, so that it can solve tasks that are judged by the answer.
class OracleAgent : public Agent {
 public:
  AgentMove Next(const Rollout& rollout, const proto::RunTask& task) const override {
    if (task.task().solution().empty()) return FailureEvent(proto::TASK_ERROR, "the task has no solution to run");
    if (rollout.turns.empty()) return CallEvent(ShellCall(task.task().solution()));
    return AnswerEvent(rollout.turns.front().results.front().output());
  }
};

class ScriptAgent : public Agent {
 public:
  explicit ScriptAgent(int max_turns) : max_turns_(max_turns) {}

  AgentMove Next(const Rollout& rollout, const proto::RunTask& task) const override {
    const int turn = static_cast<int>(rollout.turns.size());
    if (turn == task.script_commands_size()) return AnswerEvent(task.script_answer());
    if (turn == max_turns_) return StopEvent(rollout, proto::TURN_LIMIT);
    return CallEvent(ShellCall(task.script_commands(turn)));
  }

 private:
  int max_turns_;
};

// Samples replies within the job's token limits. Subclasses say what a reply means.
class ModelAgent : public Agent {
 public:
  ModelAgent(const proto::Job& job, const ChatFormat& format) : job_(job), format_(format) {}

  AgentMove Next(const Rollout& rollout, const proto::RunTask& task) const final {
    const TokenSequence& sequence = rollout.sequence;
    if (sequence.tokens.empty()) return Open(task.task());
    if (!rollout.reply_start) {
      return EndsWithStopToken(sequence) ? AfterWholeReply(rollout) : StopEvent(rollout, LimitReached(sequence));
    }
    if (!EndsWithStopToken(sequence) && Room(sequence) > 0) return Request(rollout);
    const ParsedReply parsed = format_.ParseReply(absl::MakeSpan(sequence.tokens).subspan(*rollout.reply_start));
    Event event;
    event.mutable_reply()->set_text(parsed.message.content);
    event.mutable_reply()->set_reasoning(parsed.message.reasoning);
    AddCalls(parsed, EndsWithStopToken(sequence), task.task(), *event.mutable_reply());
    return event;
  }

 protected:
  virtual void AddCalls(const ParsedReply& parsed, bool whole, const proto::Task& task, proto::Reply& reply) const = 0;
  virtual Event AfterWholeReply(const Rollout& rollout) const = 0;

  // Gives the model `messages` and another turn, if its limits allow.
  Event Continue(const Rollout& rollout, const std::vector<Message>& messages) const {
    const TokenSequence& sequence = rollout.sequence;
    if (std::ssize(rollout.turns) >= job_.agent().max_turns()) return StopEvent(rollout, proto::TURN_LIMIT);
    const std::vector<int32_t> tokens = format_.AfterReply(sequence.tokens.back(), messages);
    if (Room(sequence) <= 0 || sequence.size() + std::ssize(tokens) >= job_.agent().max_context()) {
      return StopEvent(rollout, LimitReached(sequence));
    }
    return ContextEvent(tokens);
  }

 private:
  Event Open(const proto::Task& task) const {
    const std::vector<int32_t> tokens = PromptTokens(format_, job_.agent(), {{.content = task.prompt()}});
    if (std::ssize(tokens) < job_.agent().max_context()) return ContextEvent(tokens);
    return FailureEvent(proto::TASK_ERROR,
                        absl::StrCat("the prompt has ", tokens.size(), " tokens, but agent.max_context is ",
                                     job_.agent().max_context()));
  }

  bool EndsWithStopToken(const TokenSequence& sequence) const {
    return sequence.weight_versions.back() != 0 &&
           std::ranges::count(format_.stop_tokens(), sequence.tokens.back()) > 0;
  }

  int Room(const TokenSequence& sequence) const {
    return std::min(job_.agent().max_tokens() - sequence.sampled, job_.agent().max_context() - sequence.size());
  }

  proto::EndReason LimitReached(const TokenSequence& sequence) const {
    return sequence.sampled >= job_.agent().max_tokens() ? proto::TOKEN_LIMIT : proto::CONTEXT_LIMIT;
  }

  proto::GenerateRequest Request(const Rollout& rollout) const {
    proto::GenerateRequest request;
    request.mutable_tokens()->Assign(rollout.sequence.tokens.begin(), rollout.sequence.tokens.end());
    request.mutable_stop_tokens()->Assign(format_.stop_tokens().begin(), format_.stop_tokens().end());
    *request.mutable_sampling() = SamplingFor(job_, rollout.dispatched.held_out());
    request.set_seed(rollout.dispatched.seed());
    request.set_max_new_tokens(Room(rollout.sequence));
    request.set_routing_from(rollout.sequence.routing.positions());
    return request;
  }

  const proto::Job& job_;
  const ChatFormat& format_;
};

class ShellAgent : public ModelAgent {
 public:
  using ModelAgent::ModelAgent;

 private:
  // A reply that was cut short runs nothing: half a command can do more harm than none.
  void AddCalls(const ParsedReply& parsed, bool whole, const proto::Task&, proto::Reply& reply) const override {
    if (!whole) return;
    reply.set_unparsed_call(parsed.unparsed_call);
    for (const ToolCall& parsed_call : parsed.message.tool_calls) {
      proto::Call& call = *reply.add_calls();
      call.set_name(parsed_call.name);
      call.set_arguments_json(parsed_call.arguments_json);
    }
  }

  Event AfterWholeReply(const Rollout& rollout) const override {
    const Turn& turn = rollout.turns.back();
    std::vector<Message> messages(turn.results.size(), {.role = Role::kTool});
    for (size_t i = 0; i < messages.size(); ++i) messages[i].content = DescribeResult(turn.results[i]);
    if (messages.empty() && turn.reply.unparsed_call()) messages.push_back({.content = "The tool call is malformed."});
    return messages.empty() ? StopEvent(rollout, proto::FINISHED) : Continue(rollout, messages);
  }
};

class CodeAgent : public ModelAgent {
 public:
  using ModelAgent::ModelAgent;

 private:
  void AddCalls(const ParsedReply& parsed, bool, const proto::Task& task, proto::Reply& reply) const override {
    *reply.add_calls() = WriteFileCall(task.program_path(), ExtractProgram(parsed.message.content));
  }

  Event AfterWholeReply(const Rollout& rollout) const override { return StopEvent(rollout, proto::FINISHED); }
};

}  // namespace

std::unique_ptr<Agent> MakeAgent(const proto::Job& job, const ChatFormat* format) {
  const std::string& kind = job.agent().kind();
  if (kind == "shell") return std::make_unique<ShellAgent>(job, *format);
  if (kind == "code") return std::make_unique<CodeAgent>(job, *format);
  if (kind == "oracle") return std::make_unique<OracleAgent>();
  if (kind == "script") return std::make_unique<ScriptAgent>(job.agent().max_turns());
  return std::make_unique<NoopAgent>();
}

Event StopEvent(const Rollout& rollout, proto::EndReason reason) {
  Event event = AnswerEvent(rollout.turns.empty() ? "" : rollout.turns.back().reply.text());
  event.mutable_stopped()->set_reason(reason);
  return event;
}

Event FailureEvent(proto::EndReason failure, std::string_view cause) {
  Event event;
  event.mutable_verdict()->set_failure(failure);
  event.mutable_verdict()->set_note(ToValidUtf8(cause));
  return event;
}

std::optional<proto::RolloutEvent> ForcedEnding(const proto::Job& job, const Rollout& rollout) {
  constexpr uint64_t kMaxResultBytes = 256 << 20;  // A running rollout's record is held in memory.
  if (const auto& setup = rollout.setup; setup && SetupFailed(*setup)) {
    return FailureEvent(proto::TASK_ERROR, "the task's setup failed: " + DescribeResult(*setup));
  }
  if (rollout.result_bytes > kMaxResultBytes ||
      std::ranges::any_of(rollout.Results(), &proto::ExecResult::environment_crashed)) {
    return StopEvent(rollout, proto::ENVIRONMENT_CRASH);
  }
  if (rollout.CommandSeconds() >= job.agent().max_seconds()) return StopEvent(rollout, proto::TIME_LIMIT);
  return std::nullopt;
}

}  // namespace baton
