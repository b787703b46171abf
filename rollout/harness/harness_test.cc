#include "rollout/harness/harness.h"

#include <fstream>
#include <set>

#include "base/files.h"
#include "base/json.h"
#include "base/random.h"
#include "base/testing.h"
#include "model/text/test_tokenizer.h"
#include "rollout/episode/commands.h"
#include "rollout/episode/tools.h"

namespace baton {
namespace {

using testing::HasSubstr;

constexpr char kChat[] = "/v1/chat/completions";
constexpr char kMessages[] = "/v1/messages";
constexpr char kTwoCalls[] =
    "Look.\n<tool_call>{\"name\":\"bash\",\"arguments\":{\"command\":\"ls\",\"wait\":1.0}}</tool_call>"
    "<tool_call>{\"name\":\"bash\",\"arguments\":{\"command\":\"pwd\"}}</tool_call>";

Json Said(const char* role, const std::string& content) { return {{"role", role}, {"content", content}}; }

// Plays a harness's requests against a model that says `reply_`, one token for each byte. The tokenizer would merge
// "ab", so a reply that was encoded again would show.
class HarnessTest : public testing::Test {
 protected:
  void SetUp() override {
    std::ofstream(model_.path() / "tokenizer.json") << TestTokenizerJson({"<|im_start|>", "<|im_end|>"});
    ASSERT_OK_AND_ASSIGN(format_, ChatFormat::Load(model_.path(), {.format = "chatml"}));
    job_.mutable_agent()->set_max_turns(100);
    job_.mutable_agent()->set_max_tokens(10'000);
  }

  void Record(const proto::RolloutEvent& event) { ASSERT_OK(rollout_.Apply(event)); }

  void Sample(const proto::GenerateRequest& request) {
    EXPECT_THAT(request.tokens(), testing::ElementsAreArray(rollout_.SequenceAt(rollout_.open_sequence).tokens));
    seeds_.insert(request.seed());
    std::vector<int32_t> tokens(reply_.begin(), reply_.end());
    tokens.push_back(format_->stop_tokens().front());
    tokens.resize(std::min<size_t>(tokens.size(), request.max_new_tokens()));
    for (size_t start = 0; start < tokens.size(); start += kChunk) {
      const int count = static_cast<int>(std::min(kChunk, tokens.size() - start));
      const TokenSequence& sequence = rollout_.SequenceAt(rollout_.open_sequence);
      proto::RolloutEvent event;
      proto::SampledTokens& sampled = *event.mutable_sampled();
      sampled.mutable_tokens()->Assign(&tokens[start], &tokens[start] + count);
      sampled.mutable_logprobs()->Resize(count, -1);
      sampled.set_weight_version(1);
      sampled.mutable_routing()->set_first_position(sequence.routing.positions());
      sampled.mutable_routing()->set_positions(sequence.size() + count - 1 - sequence.routing.positions());
      sampled.mutable_routing()->mutable_experts()->Resize(2 * sampled.routing().positions(), 0);
      const std::optional<proto::SampledTokens> last = Harness(job_, *format_).EarlyEnd(rollout_, sampled);
      if (last) sampled = *last;
      Record(event);
      if (last) return;
    }
  }

  // Returns the response that the harness gets next, whose status is 0 if the rollout has ended.
  proto::HttpResponse Step(const proto::ExecResult& result, bool kept_waiting = false) {
    const Harness harness(job_, *format_);
    for (const auto& event : harness.AfterStep(rollout_, task_, ReadStepOutcome(result), kept_waiting)) Record(event);
    while (!rollout_.stopped && !rollout_.verdict && !HasFatalFailure()) {
      const HarnessMove move = harness.Next(rollout_, task_);
      if (const auto* command = std::get_if<proto::Command>(&move)) return command->harness().response();
      const auto* request = std::get_if<proto::GenerateRequest>(&move);
      request != nullptr ? Sample(*request) : Record(std::get<proto::RolloutEvent>(move));
    }
    return {};
  }

  static proto::ExecResult Posted(const char* path, const Json& body) {
    proto::ExecResult result;
    proto::HttpRequest& request = *result.mutable_harness()->mutable_request();
    request.set_method("POST");
    request.set_target(path);
    request.set_body(DumpJson(body));
    return result;
  }

  Json Post(const char* path, const Json& body) { return ParseJson(Step(Posted(path, body)).body()).value_or(Json()); }

  Json Chat(const Json& messages, Json options = Json::object()) {
    options["messages"] = messages;
    Json body = Post(kChat, options);
    return body.contains("choices") ? body["choices"][0] : body;
  }

  std::string Text(int sequence) const { return format_->tokenizer().Decode(rollout_.SequenceAt(sequence).tokens); }

  static constexpr size_t kChunk = 3;
  const ScratchFolder model_;
  std::unique_ptr<ChatFormat> format_;
  proto::Job job_;
  proto::Task task_;
  Rollout rollout_{.events = 1};
  std::string reply_ = " abc ";
  std::set<uint64_t> seeds_;
  Json messages_ = Json::array({Said("user", "Go.")});
};

TEST_F(HarnessTest, CallsThatComeBackRespelledExtendTheSequence) {
  const Json tools = {{"tools", *ParseJson(R"([{"type": "function", "function": {"name": "bash"}}])")}};
  reply_ = kTwoCalls;
  Json reply = Chat(messages_, tools)["message"];
  reply["content"] = "Look.\n";
  reply["tool_calls"][0]["function"]["arguments"] = R"({ "wait": 1, "command": "l\u0073" })";
  messages_.push_back(reply);
  for (const int call : {1, 0}) {
    messages_.push_back(Said("tool", absl::StrCat("result ", call)));
    messages_.back()["tool_call_id"] = reply["tool_calls"][call]["id"];
  }
  Chat(messages_, tools);
  EXPECT_EQ(rollout_.sequence_count(), 1);
  EXPECT_THAT(Text(0), HasSubstr(absl::StrCat(kTwoCalls, "<|im_end|>\n<|im_start|>user\n<tool_response>\nresult 0")));
  EXPECT_EQ(rollout_.turns[0].results[1].output(), "result 1");
  EXPECT_EQ(ShellCommandOf(rollout_.turns[0].reply.calls(1)), "pwd");

  Chat(messages_);
  EXPECT_EQ(rollout_.sequence_count(), 2) << "other tools make another prompt";
}

TEST_F(HarnessTest, WithoutToolsTheTextStaysWhole) {
  reply_ = absl::StrCat(kTwoCalls, "\n```mswea_bash_command\necho hi\n```");
  EXPECT_EQ(Chat(messages_)["message"]["content"], reply_);
  EXPECT_EQ(ShellCommandOf(rollout_.turns[0].reply.calls(0)), "echo hi");
  reply_ += "\n```bash\necho again\n```";
  Chat(messages_, {{"seed", 1}});
  EXPECT_EQ(rollout_.turns[1].reply.calls(0).name(), "harness");
}

// Conversations grow, fork, are cut and are asked again, in any order.
TEST_F(HarnessTest, EachReplyFollowsExactlyItsConversationAndIsSampledOnce) {
  struct Conversation {
    Json messages;
    bool is_tip = false;
  };
  std::vector<Conversation> known;
  int sequences = 0;
  for (uint64_t round = 0; round < 60; ++round) {
    const uint64_t dice = RandomBits(7, round);
    const size_t chosen = known.empty() ? 0 : (dice >> 8) % known.size();
    const bool is_new = known.empty() || dice % 5 == 0;
    Json messages = is_new ? Json::array() : known[chosen].messages;
    const bool rewrites = !is_new && dice % 5 == 1;
    if (rewrites) messages[0]["content"] = absl::StrCat("Summary ", round);
    sequences += is_new || rewrites || !std::exchange(known[chosen].is_tip, false);
    messages.push_back(Said("user", absl::StrCat("Question ", round)));
    reply_ = absl::StrCat("ab", round);
    const Json choice = Chat(messages, {{"return_token_ids", true}});
    ASSERT_EQ(rollout_.sequence_count(), sequences) << round;

    reply_ = "never";
    EXPECT_EQ(Chat(messages)["message"], choice["message"]);
    messages.push_back(choice["message"]);
    std::string expected;
    for (const Json& message : messages) {
      absl::StrAppend(&expected, "<|im_start|>", message["role"].get<std::string>(), "\n",
                      message["content"].get<std::string>(), "<|im_end|>\n");
    }
    EXPECT_EQ(Text(rollout_.turns.back().sequence) + "\n", expected);
    known.push_back({messages, true});
  }
  EXPECT_EQ(rollout_.turns.size(), 60);
  EXPECT_EQ(seeds_.size(), sequences);
  for (const Turn& turn : rollout_.turns) EXPECT_EQ(rollout_.SequenceAt(turn.sequence).tokens[turn.begin], 'a');
}

TEST_F(HarnessTest, AnotherSeedIsAnotherRequest) {
  Chat(messages_);
  EXPECT_EQ(Step(Posted(kChat, {{"messages", messages_}, {"stream", true}})).content_type(), "text/event-stream");
  EXPECT_EQ(rollout_.turns.size(), 1);
  Chat(messages_, {{"seed", 1}});
  EXPECT_EQ(rollout_.sequence_count(), 2);
}

TEST_F(HarnessTest, NothingAfterAStopSequenceIsRecorded) {
  for (int padding = 0; padding < 4; ++padding) {
    const std::string text = "x" + std::string(padding, '.');
    reply_ = text + "STOP and more";
    Json message = Post(kMessages, {{"messages", messages_}, {"stop_sequences", {"never", "STOP"}}});
    EXPECT_EQ(message["content"][0]["text"], text);
    EXPECT_EQ(message["stop_sequence"], "STOP");
    EXPECT_THAT(Text(0), testing::EndsWith(text + "STOP"));
    EXPECT_EQ(rollout_.sequence.routing.experts_size(), 2 * (rollout_.sequence.size() - 1));
    messages_.push_back({{"role", "assistant"}, {"content", message["content"]}});
    messages_.push_back(Said("user", "Again."));
  }
}

TEST_F(HarnessTest, ItsOwnLimitCutsAReplyAndTheJobsEndsTheRollout) {
  job_.mutable_agent()->set_max_tokens(5);
  EXPECT_EQ(Chat(messages_, {{"max_tokens", 2}})["finish_reason"], "length");
  EXPECT_EQ(Chat(messages_, {{"max_tokens", 4}}), Json());
  EXPECT_EQ(rollout_.end_reason(), proto::TOKEN_LIMIT);
  EXPECT_EQ(rollout_.SampledTokens(), 5);
}

TEST_F(HarnessTest, TheLastReplyIsStillActedOn) {
  job_.mutable_agent()->set_max_turns(1);
  messages_.push_back(Chat(messages_)["message"]);
  messages_.push_back(Said("user", "It ran."));
  proto::ExecResult acted = Posted(kChat, {{"messages", messages_}});
  acted.add_changes()->set_path("/workspace/made");
  Step(acted);
  EXPECT_EQ(rollout_.end_reason(), proto::TURN_LIMIT);
  EXPECT_EQ(rollout_.turns[0].results[0].output(), "It ran.");
  EXPECT_EQ(rollout_.turns[0].results[0].changes_size(), 1);
}

TEST_F(HarnessTest, AFullContextCanBeShortened) {
  job_.mutable_agent()->set_max_context(100);
  for (const size_t size : {100, 1 << 20}) {
    const Json too_long = Json::array({Said("user", std::string(size, 'x'))});
    EXPECT_EQ(Chat(too_long)["error"]["code"], "context_length_exceeded");
    EXPECT_EQ(Chat(messages_)["finish_reason"], "stop");
    EXPECT_THAT(DumpJson(Post(kMessages, {{"messages", too_long}})), HasSubstr("prompt is too long"));
  }
  Step({});
  EXPECT_EQ(rollout_.end_reason(), proto::CONTEXT_LIMIT);
}

TEST_F(HarnessTest, RequestsThatNeedNoModelAreBoundedToo) {
  job_.mutable_agent()->set_max_turns(1);
  Chat(messages_);
  int refused = 0;
  while (Step(Posted("/nowhere", {})).status() == 404) ++refused;
  EXPECT_EQ(refused, 256 + 16 - 1);
  EXPECT_EQ(rollout_.end_reason(), proto::TURN_LIMIT);
}

TEST_F(HarnessTest, AHarnessThatNeverGetsAReplyIsNotScored) {
  Post(kChat, {{"messages", 1}});
  proto::ExecResult exit;
  exit.set_output("Traceback");
  Step(exit);
  EXPECT_EQ(rollout_.end_reason(), proto::TASK_ERROR);
  EXPECT_THAT(rollout_.verdict.value().note(), testing::AllOf(HasSubstr("must be a list"), HasSubstr("Traceback")));
}

TEST_F(HarnessTest, GivingUpIsOurFailureOnlyIfWeHeldItUp) {
  Chat(messages_);
  const Rollout before = rollout_;
  const auto ending = [&](bool lost, bool kept_waiting, int exit_code) {
    rollout_ = before;
    proto::ExecResult exit;
    exit.set_exit_code(exit_code);
    exit.mutable_harness()->set_response_lost(lost);
    Step(exit, kept_waiting);
    return rollout_.end_reason();
  };
  EXPECT_EQ(ending(true, true, 1), proto::INFRA_FAILURE);
  EXPECT_EQ(ending(true, true, 137), proto::FINISHED);
  EXPECT_EQ(ending(true, false, 1), proto::FINISHED);
  EXPECT_EQ(ending(false, true, 1), proto::FINISHED);
}

TEST_F(HarnessTest, AReplayLeavesOutRetriesAndComparesRequests) {
  const proto::ExecResult first = Posted(kChat, {{"messages", messages_}});
  proto::ExecResult retry = first;
  retry.mutable_harness()->set_response_lost(true);
  Step(first);
  const std::string reply = Step(retry).body();
  Step({});
  const std::vector<RecordedCommand> commands = RecordedCommands(job_, task_, rollout_);
  ASSERT_EQ(commands.size(), 2);
  EXPECT_TRUE(commands[0].command.harness().start());
  EXPECT_EQ(commands[1].command.harness().response().body(), reply);
  proto::ExecResult replayed = Posted(kChat, {{"user", "session-2"}, {"messages", messages_}});
  replayed.set_output("12:00 started");
  EXPECT_EQ(Divergence(commands[0], replayed), std::nullopt);
  messages_[0]["content"] = "Stay.";
  EXPECT_THAT(Divergence(commands[0], Posted(kChat, {{"messages", messages_}})),
              testing::Optional(HasSubstr("request")));
}

}  // namespace
}  // namespace baton
