#include "rollout/episode/endpoint_agent.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "api/endpoint.h"
#include "rollout/episode/tools.h"
#include "rollout/tasks/program.h"

namespace baton {
namespace {

// Some endpoints give a list of parts.
std::string ContentText(const Json& message) {
  std::string text = api::StringAt(message, "/content");
  if (const Json& parts = api::ValueAt(message, "/content"); parts.is_array()) {
    for (const Json& part : parts) text += api::StringAt(part, "/text");
  }
  return text;
}

proto::Call CallIn(const Json& entry) {
  const Json& arguments = api::ValueAt(entry, "/function/arguments");
  proto::Call call;
  call.set_name(api::StringAt(entry, "/function/name"));
  call.set_arguments_json(arguments.is_string() ? arguments.get<std::string>() : DumpJson(arguments));
  if (arguments.is_null() || call.arguments_json().empty()) call.set_arguments_json("{}");
  return call;
}

// A reply goes back as it came, since some endpoints need their own fields again, such as signed reasoning. It loses
// only what endpoints send but do not take: empty fields, and calls that are not well formed.
void AddTurn(const Turn& turn, Json& messages) {
  const Json received = ParseJson(turn.reply.chat().message_json()).value_or(Json::object());
  Json reply = {{"role", "assistant"}, {"content", nullptr}};
  for (const auto& [name, value] : received.items()) {
    if (!value.empty()) reply[name] = value;
  }
  std::vector<Json> results;
  for (int i = 0; i < turn.reply.calls_size(); ++i) {
    const proto::Call& call = turn.reply.calls(i);
    Json& entry = reply["tool_calls"][i];
    if (!entry.is_object()) entry = Json::object();
    if (api::StringAt(entry, "/id").empty()) entry["id"] = absl::StrCat("call_", messages.size(), "_", i);
    const bool readable = ParseJson(call.arguments_json()).value_or(Json()).is_object();
    entry["type"] = "function";
    entry["function"] = {{"name", call.name()}, {"arguments", readable ? call.arguments_json() : "{}"}};
    results.push_back({{"role", "tool"}, {"tool_call_id", entry["id"]}, {"content", DescribeResult(turn.results[i])}});
  }
  messages.push_back(std::move(reply));
  for (Json& result : results) messages.push_back(std::move(result));
}

class EndpointAgent : public Agent {
 public:
  explicit EndpointAgent(const proto::Job& job) : job_(job) {}

  AgentMove Next(const Rollout& rollout, const proto::RunTask& task) const override {
    int64_t budget = job_.agent().max_tokens();
    for (const Turn& turn : rollout.turns) budget -= turn.reply.chat().completion_tokens();
    if (const proto::EndReason reason = Ending(rollout, budget); reason != proto::RUNNING) {
      return StopEvent(rollout, reason);
    }
    proto::GenerateRequest request;
    request.set_chat_json(DumpJson(Body(rollout, task.task(), budget)));
    return request;
  }

 private:
  proto::EndReason Ending(const Rollout& rollout, int64_t budget) const {
    if (rollout.turns.empty()) return proto::RUNNING;
    const proto::Reply& last = rollout.turns.back().reply;
    const proto::ChatReply& chat = last.chat();
    if (chat.cut_short()) return budget > 0 && chat.completion_tokens() > 0 ? proto::CONTEXT_LIMIT : proto::TOKEN_LIMIT;
    if (job_.agent().kind() != "shell" || last.calls().empty()) return proto::FINISHED;
    if (std::ssize(rollout.turns) >= job_.agent().max_turns()) return proto::TURN_LIMIT;
    if (budget <= 0) return proto::TOKEN_LIMIT;
    const bool full = int64_t{chat.prompt_tokens()} + chat.completion_tokens() >= job_.agent().max_context();
    return full ? proto::CONTEXT_LIMIT : proto::RUNNING;
  }

  Json Body(const Rollout& rollout, const proto::Task& task, int64_t budget) const {
    Json messages = Json::array();
    for (const Message& message : OpeningMessages(job_.agent(), task)) {
      const char* role = message.role == Role::kSystem ? "system" : message.role == Role::kUser ? "user" : "assistant";
      messages.push_back({{"role", role}, {"content", message.content}});
    }
    for (const Turn& turn : rollout.turns) AddTurn(turn, messages);
    const bool for_eval = rollout.dispatched.held_out() && job_.eval().has_temperature();
    Json body = {{"model", job_.endpoint().model()},
                 {"messages", std::move(messages)},
                 {"max_tokens", budget},
                 {"temperature", for_eval ? job_.eval().temperature() : job_.agent().temperature()}};
    if (job_.agent().top_p() < 1) body["top_p"] = job_.agent().top_p();
    for (const Tool& tool : DeclaredTools(job_.agent(), task)) {
      const Json function = {{"name", tool.name},
                             {"description", tool.description},
                             {"parameters", ParseJson(tool.parameters_json).value_or(Json::object())}};
      body["tools"].push_back({{"type", "function"}, {"function", function}});
    }
    body.merge_patch(ParseJson(job_.endpoint().extra_body()).value_or(Json::object()));
    return body;
  }

  const proto::Job& job_;
};

}  // namespace

std::unique_ptr<Agent> MakeEndpointAgent(const proto::Job& job) { return std::make_unique<EndpointAgent>(job); }

proto::RolloutEvent ChatReplyEvent(const proto::Job& job, const proto::Task& task, const Rollout& rollout,
                                   const proto::ChatReply& chat) {
  if (chat.context_full()) {
    return rollout.turns.empty() ? FailureEvent(proto::TASK_ERROR, "the prompt does not fit the endpoint's context")
                                 : StopEvent(rollout, proto::CONTEXT_LIMIT);
  }
  const Json message = ParseJson(chat.message_json()).value_or(Json());
  proto::RolloutEvent event;
  proto::Reply& reply = *event.mutable_reply();
  *reply.mutable_chat() = chat;
  reply.set_text(ContentText(message));
  if (reply.text().empty()) reply.set_text(api::StringAt(message, "/refusal"));
  reply.set_reasoning(api::StringAt(message, "/reasoning_content"));
  if (reply.reasoning().empty()) reply.set_reasoning(api::StringAt(message, "/reasoning"));
  const Json& calls = api::ValueAt(message, "/tool_calls");
  if (job.agent().kind() == "code") {
    *reply.add_calls() = WriteFileCall(task.program_path(), ExtractProgram(reply.text()));
  } else if (job.agent().kind() == "reply" && !reply.reasoning().empty()) {
    // Its answer is all that the model said, and the endpoint has taken that apart.
    reply.set_text(absl::StrCat("<think>", reply.reasoning(), "</think>", reply.text()));
    reply.clear_reasoning();
  } else if (job.agent().kind() == "shell" && calls.is_array() && !chat.cut_short()) {
    for (const Json& entry : calls) *reply.add_calls() = CallIn(entry);
  }
  return event;
}

}  // namespace baton
