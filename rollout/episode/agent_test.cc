#include "rollout/episode/agent.h"

#include "base/testing.h"
#include "rollout/episode/tools.h"

namespace baton {
namespace {

// Plays an agent against a model that says what it is told to, and a shell that answers "ok".
class AgentTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(format_, ChatFormat::Load("examples/quickstart/model"));
    job_.mutable_agent()->set_declare_tools(false);
    task_.mutable_task()->set_prompt("Sort oak.txt");
    task_.mutable_task()->set_program_path("solution.py");
  }

  std::vector<int32_t> Say(const std::string& text) const {
    return format_->RenderReply({.role = Role::kAssistant, .content = text});
  }

  std::vector<int32_t> Call(const std::string& command) const {
    return format_->RenderReply(
        {.role = Role::kAssistant, .tool_calls = {{kShellTool, ShellCall(command).arguments_json()}}});
  }

  Rollout Play(const std::vector<std::vector<int32_t>>& replies) {
    const std::unique_ptr<Agent> agent = MakeAgent(job_, format_.get());
    Rollout rollout{.events = 1};
    for (auto reply = replies.begin(); !rollout.stopped && !rollout.verdict;) {
      proto::RolloutEvent event;
      if (rollout.PendingCall() != nullptr) {
        event.mutable_result()->set_output("ok\n");
      } else if (AgentMove move = agent->Next(rollout, task_);
                 auto* request = std::get_if<proto::GenerateRequest>(&move)) {
        EXPECT_THAT(request->tokens(), testing::ElementsAreArray(rollout.sequence.tokens));
        const int count = std::min<int>(reply->size(), request->max_new_tokens());
        event.mutable_sampled()->mutable_tokens()->Assign(reply->begin(), reply->begin() + count);
        event.mutable_sampled()->mutable_logprobs()->Resize(count, -1);
        event.mutable_sampled()->set_weight_version(1);
        ++reply;
      } else {
        event = std::get<proto::RolloutEvent>(move);
      }
      EXPECT_OK(rollout.Apply(event));
    }
    return rollout;
  }

  proto::Job job_;
  proto::RunTask task_;
  std::unique_ptr<ChatFormat> format_;
};

TEST_F(AgentTest, RunsCallsUntilAReplyHasNone) {
  const Rollout rollout = Play({Call("cat oak.txt"), Call("rm oak.txt"), Say("Done")});
  EXPECT_EQ(rollout.end_reason(), proto::FINISHED);
  EXPECT_EQ(rollout.stopped->answer(), "Done");
  ASSERT_EQ(rollout.turns.size(), 3);
  EXPECT_EQ(ShellCommandOf(rollout.turns[1].reply.calls(0)), "rm oak.txt");
  EXPECT_THAT(format_->tokenizer().Decode(rollout.sequence.tokens),
              testing::HasSubstr("<tool_result>ok</tool_result>"));
}

TEST_F(AgentTest, KeepsASplitThatTheTokenizerWouldNotMake) {
  std::vector<int32_t> spelled = Call("cat");
  const auto word = std::ranges::find(spelled, *format_->tokenizer().Find("cat"));
  const Tokenizer& tokenizer = format_->tokenizer();
  spelled.insert(spelled.erase(word), {*tokenizer.Find("c"), *tokenizer.Find("a"), *tokenizer.Find("t")});
  const Rollout rollout = Play({spelled, Say("Done")});
  EXPECT_EQ(ShellCommandOf(rollout.turns[0].reply.calls(0)), "cat");
  EXPECT_FALSE(std::ranges::search(rollout.sequence.tokens, spelled).empty());
}

TEST_F(AgentTest, EachLimitHasItsOwnEnding) {
  const std::vector<std::vector<int32_t>> endless(9, Call("cat oak.txt"));
  job_.mutable_agent()->set_max_turns(2);
  EXPECT_EQ(Play(endless).end_reason(), proto::TURN_LIMIT);
  EXPECT_EQ(Play(endless).Results().size(), 2);

  job_.mutable_agent()->set_max_turns(8);
  job_.mutable_agent()->set_max_tokens(2 * endless[0].size() - 1);
  const Rollout cut = Play(endless);
  EXPECT_EQ(cut.end_reason(), proto::TOKEN_LIMIT);
  EXPECT_EQ(cut.sequence.sampled, job_.agent().max_tokens());
  EXPECT_EQ(cut.Results().size(), 1) << "a reply that was cut short runs nothing";

  job_.mutable_agent()->set_max_tokens(1000);
  for (int context = 6; context < 40; ++context) {
    job_.mutable_agent()->set_max_context(context);
    const Rollout full = Play(endless);
    EXPECT_EQ(full.end_reason(), proto::CONTEXT_LIMIT);
    EXPECT_LE(full.sequence.size(), context);
  }
  job_.mutable_agent()->set_max_context(3);
  EXPECT_EQ(Play(endless).end_reason(), proto::TASK_ERROR);
}

TEST_F(AgentTest, AMalformedCallIsCountedAndTheModelIsTold) {
  std::vector<int32_t> broken = Call("ls");
  broken.erase(broken.end() - 2);
  const Rollout rollout = Play({broken, Say("Done")});
  EXPECT_TRUE(rollout.turns[0].reply.unparsed_call());
  EXPECT_THAT(format_->tokenizer().Decode(rollout.sequence.tokens), testing::HasSubstr("The tool call is malformed."));
}

TEST_F(AgentTest, TheCodeAgentWritesItsProgramEvenIfCutShort) {
  job_.mutable_agent()->set_kind("code");
  const std::vector<int32_t> reply = Say("```python\nx = 1\n```");
  job_.mutable_agent()->set_max_tokens(reply.size() - 4);
  const Rollout rollout = Play({reply});
  EXPECT_EQ(rollout.end_reason(), proto::TOKEN_LIMIT);
  ASSERT_OK_AND_ASSIGN(const proto::Command command, CommandFor(rollout.turns[0].reply.calls(0), /*from_model=*/false));
  EXPECT_EQ(command.files(0).path(), "/workspace/solution.py");
  EXPECT_EQ(command.files(0).content(), "x = 1\n");
  EXPECT_THAT(CommandFor(rollout.turns[0].reply.calls(0), /*from_model=*/true), IsBadInput("no such tool"));
}

}  // namespace
}  // namespace baton
