#include "rollout/episode/agent.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "model/image/patches.h"
#include "rollout/episode/commands.h"
#include "rollout/episode/endpoint_agent.h"
#include "rollout/episode/tools.h"
#include "rollout/job/job.h"
#include "rollout/job/servers.h"
#include "rollout/tasks/program.h"

namespace baton {
namespace {

using Event = proto::RolloutEvent;
using Images = std::vector<proto::Context::Image>;

Event CallEvent(proto::Call call) {
  Event event;
  *event.mutable_reply()->add_calls() = std::move(call);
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
  ModelAgent(const proto::Job& job, const ChatFormat& format, std::optional<VisionConfig> vision)
      : job_(job), format_(format), vision_(vision) {}

  AgentMove Next(const Rollout& rollout, const proto::RunTask& task) const final {
    const TokenSequence& sequence = rollout.sequence;
    if (sequence.tokens.empty()) return Open(rollout, task.task());
    if (!rollout.reply_start) {
      return EndsWithStopToken(sequence) ? AfterWholeReply(rollout, task.task())
                                         : StopEvent(rollout, LimitReached(sequence));
    }
    if (!EndsWithStopToken(sequence) && Room(sequence) > 0) return Request(rollout, task.task());
    const ParsedReply parsed =
        Parse(absl::MakeSpan(sequence.tokens).subspan(*rollout.reply_start), EndsWithStopToken(sequence));
    Event event;
    event.mutable_reply()->set_text(parsed.message.content);
    event.mutable_reply()->set_reasoning(parsed.message.reasoning);
    AddCalls(parsed, EndsWithStopToken(sequence), task.task(), *event.mutable_reply());
    return event;
  }

 protected:
  virtual ParsedReply Parse(absl::Span<const int32_t> ids, bool /*whole*/) const { return format_.ParseReply(ids); }
  virtual void AddCalls(const ParsedReply& parsed, bool whole, const proto::Task& task, proto::Reply& reply) const = 0;
  virtual Event AfterWholeReply(const Rollout& rollout, const proto::Task& task) const = 0;

  const proto::Job::Agent& limits() const { return job_.agent(); }
  const ChatFormat& format() const { return format_; }

  // Gives the model `messages` and another turn, if its limits allow. `images` are theirs, without positions.
  Event Continue(const Rollout& rollout, const proto::Task& task, const std::vector<Message>& messages,
                 const Images& images) const {
    const TokenSequence& sequence = rollout.sequence;
    if (std::ssize(rollout.turns) >= job_.agent().max_turns()) return StopEvent(rollout, proto::TURN_LIMIT);
    Event event = Give(rollout, task, format_.AfterReply(sequence.tokens.back(), messages), images);
    if (Room(sequence) <= 0 || sequence.size() + event.context().tokens_size() >= job_.agent().max_context()) {
      return StopEvent(rollout, LimitReached(sequence));
    }
    return event;
  }

 private:
  // Puts the span of each of `images` in the place of its placeholder.
  Event Give(const Rollout& rollout, const proto::Task& task, const std::vector<int32_t>& tokens,
             const Images& images) const {
    Event event;
    proto::Context& context = *event.mutable_context();
    for (const int32_t token : tokens) {
      if (token != kImagePlaceholder) {
        context.add_tokens(token);
        continue;
      }
      proto::Context::Image image = images.at(context.images_size());
      if (!vision_) return FailureEvent(proto::TASK_ERROR, "the model has no vision tower");
      const absl::StatusOr<ImageGrid> grid = ReadPatchGrid(*vision_, ImageFile(rollout, task, image).value());
      if (!grid.ok()) return FailureEvent(proto::TASK_ERROR, grid.status().message());
      image.set_position(rollout.sequence.size() + context.tokens_size());
      *context.add_images() = std::move(image);
      context.mutable_tokens()->Resize(context.tokens_size() + SpanTokens(*vision_, *grid), vision_->image_token);
    }
    return event;
  }

  Event Open(const Rollout& rollout, const proto::Task& task) const {
    Images images(task.images_size());
    for (int i = 0; i < task.images_size(); ++i) images[i].set_index(i);
    Event event =
        Give(rollout, task, format_.Prompt(OpeningMessages(limits(), task), DeclaredTools(limits(), task)), images);
    const int tokens = event.context().tokens_size();
    if (tokens < job_.agent().max_context()) return event;
    return FailureEvent(proto::TASK_ERROR, absl::StrCat("the prompt has ", tokens, " tokens, but agent.max_context is ",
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

  AgentMove Request(const Rollout& rollout, const proto::Task& task) const {
    proto::GenerateRequest request;
    request.mutable_tokens()->Assign(rollout.sequence.tokens.begin(), rollout.sequence.tokens.end());
    request.mutable_stop_tokens()->Assign(format_.stop_tokens().begin(), format_.stop_tokens().end());
    *request.mutable_sampling() = SamplingFor(job_, rollout.dispatched.held_out());
    request.set_seed(rollout.dispatched.seed());
    request.set_max_new_tokens(Room(rollout.sequence));
    request.set_routing_from(rollout.sequence.routing.positions());
    for (const proto::Context::Image& image : rollout.sequence.images) {
      const absl::StatusOr<std::string_view> file = ImageFile(rollout, task, image);
      if (!file.ok()) return FailureEvent(proto::INFRA_FAILURE, file.status().message());
      proto::RequestImage& sent = *request.add_images();
      sent.set_position(image.position());
      sent.set_file(*file);
    }
    return request;
  }

  const proto::Job& job_;
  const ChatFormat& format_;
  const std::optional<VisionConfig> vision_;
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

  // How many more bytes of images its commands may show the model.
  int64_t ImageAllowance(const Rollout& rollout) const {
    int64_t bytes = limits().max_image_bytes();
    for (const proto::Context::Image& image : rollout.sequence.images) {
      if (image.has_turn())
        bytes -= std::ssize(ImageFile(rollout, proto::Task::default_instance(), image).value_or(""));
    }
    return bytes;
  }

  Event AfterWholeReply(const Rollout& rollout, const proto::Task& task) const override {
    const Turn& turn = rollout.turns.back();
    std::vector<Message> messages(turn.results.size(), {.role = Role::kTool});
    for (size_t i = 0; i < messages.size(); ++i) messages[i].content = DescribeResult(turn.results[i]);
    Images images;
    int64_t allowance = ImageAllowance(rollout);
    for (const auto& [call, file] : turn.images) {
      proto::ExecResult shown = turn.results[call];
      shown.clear_output();
      if (std::ssize(file) <= allowance) {
        allowance -= std::ssize(file);
        messages[call].images = 1;
        images.emplace_back().set_turn(static_cast<int>(rollout.turns.size()) - 1);
        images.back().set_index(call);
      } else {
        shown.set_output(absl::StrCat("[image not shown: it has ", file.size(), " bytes, and only ", allowance,
                                      " more can be shown]"));
      }
      messages[call].content = DescribeResult(shown);
    }
    if (messages.empty() && turn.reply.unparsed_call()) messages.push_back({.content = "The tool call is malformed."});
    return messages.empty() ? StopEvent(rollout, proto::FINISHED) : Continue(rollout, task, messages, images);
  }
};

class CodeAgent : public ModelAgent {
 public:
  using ModelAgent::ModelAgent;

 private:
  void AddCalls(const ParsedReply& parsed, bool, const proto::Task& task, proto::Reply& reply) const override {
    *reply.add_calls() = WriteFileCall(task.program_path(), ExtractProgram(parsed.message.content));
  }

  Event AfterWholeReply(const Rollout& rollout, const proto::Task&) const override {
    return StopEvent(rollout, proto::FINISHED);
  }
};

// Its answer is all that it sampled, reasoning and markup included, since reward functions often check the form.
class ReplyAgent : public ModelAgent {
 public:
  using ModelAgent::ModelAgent;

 private:
  ParsedReply Parse(absl::Span<const int32_t> ids, bool whole) const override {
    if (whole) ids.remove_suffix(1);
    return {.message = {.role = Role::kAssistant, .content = ToValidUtf8(format().tokenizer().Decode(ids))}};
  }

  void AddCalls(const ParsedReply&, bool, const proto::Task&, proto::Reply&) const override {}

  Event AfterWholeReply(const Rollout& rollout, const proto::Task&) const override {
    return StopEvent(rollout, proto::FINISHED);
  }
};

}  // namespace

std::unique_ptr<Agent> MakeAgent(const proto::Job& job, const ChatFormat* format, std::optional<VisionConfig> vision) {
  if (UsesEndpoint(job)) return MakeEndpointAgent(job);
  const std::string& kind = job.agent().kind();
  if (kind == "shell") return std::make_unique<ShellAgent>(job, *format, vision);
  if (kind == "code") return std::make_unique<CodeAgent>(job, *format, vision);
  if (kind == "reply") return std::make_unique<ReplyAgent>(job, *format, vision);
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

std::optional<proto::RolloutEvent> ForcedEnding(const proto::Job& job, const proto::Task& task,
                                                const Rollout& rollout) {
  constexpr uint64_t kMaxResultBytes = 256 << 20;  // A running rollout's record is held in memory.
  if (const auto& setup = rollout.setup; setup && SetupFailed(*setup)) {
    return FailureEvent(proto::TASK_ERROR, "the task's setup failed: " + DescribeResult(*setup));
  }
  if (rollout.result_bytes > kMaxResultBytes ||
      std::ranges::any_of(rollout.Results(), &proto::ExecResult::environment_crashed)) {
    return StopEvent(rollout, proto::ENVIRONMENT_CRASH);
  }
  if (rollout.CommandSeconds() >= AgentSeconds(job, task)) return StopEvent(rollout, proto::TIME_LIMIT);
  return std::nullopt;
}

}  // namespace baton
