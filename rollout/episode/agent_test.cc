#include "rollout/episode/agent.h"

#include "base/files.h"
#include "base/testing.h"
#include "rollout/episode/image_output.h"
#include "rollout/episode/tools.h"

namespace baton {
namespace {

constexpr int32_t kImageToken = 2;
// It gives the test images, of 19 by 13 pixels, 2 by 2 cells.
constexpr VisionConfig kVision = {.image_token = kImageToken, .patch_size = 4, .cell_size = 3, .max_tokens = 32};
constexpr int kSpanTokens = 8;

std::string TestImage(const std::string& name) { return ReadFile("model/image/testdata/" + name).value(); }

proto::ExecResult Printed(const std::string& output, int omitted_bytes = 0) {
  proto::ExecResult result;
  result.set_output(output);
  result.set_omitted_bytes(omitted_bytes);
  return result;
}

// Plays an agent against a model that says what it is told to, and a shell that always prints `output_`.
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
    const std::unique_ptr<Agent> agent = MakeAgent(job_, format_.get(), vision_);
    Rollout rollout{.events = 1};
    for (auto reply = replies.begin(); !rollout.stopped && !rollout.verdict;) {
      proto::RolloutEvent event;
      if (rollout.PendingCall() != nullptr) {
        event = ResultEvent(job_.agent(), Printed(output_));
      } else if (AgentMove move = agent->Next(rollout, task_);
                 auto* request = std::get_if<proto::GenerateRequest>(&move)) {
        EXPECT_THAT(request->tokens(), testing::ElementsAreArray(rollout.sequence.tokens));
        last_request_ = *request;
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
  std::optional<VisionConfig> vision_;
  std::string output_ = "ok\n";
  proto::GenerateRequest last_request_;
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
  ASSERT_OK_AND_ASSIGN(const proto::Command command,
                       CommandFor({}, rollout.turns[0].reply.calls(0), /*from_model=*/false));
  EXPECT_EQ(command.files(0).path(), "/workspace/solution.py");
  EXPECT_EQ(command.files(0).content(), "x = 1\n");
  EXPECT_THAT(CommandFor({}, rollout.turns[0].reply.calls(0), /*from_model=*/true), IsBadInput("no such tool"));
}

TEST_F(AgentTest, ShowsTheTasksImagesAndThoseOfCommandsWithinTheirAllowance) {
  vision_ = kVision;
  const std::vector<std::string> files = {TestImage("grey.png"), TestImage("rgb.png"), TestImage("baseline.jpg")};
  task_.mutable_task()->add_images(files[0]);
  task_.mutable_task()->add_images(files[1]);
  output_ = files[2];
  job_.mutable_agent()->set_max_image_bytes(2 * output_.size() - 1);
  const Rollout rollout = Play({Call("cat a.jpg"), Call("cat a.jpg"), Say("Done")});
  EXPECT_EQ(rollout.end_reason(), proto::FINISHED);
  EXPECT_EQ(std::ranges::count(rollout.sequence.tokens, kImageToken), 3 * kSpanTokens);
  ASSERT_EQ(last_request_.images_size(), 3);
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(last_request_.images(i).file(), files[i]);
    EXPECT_THAT(std::span(rollout.sequence.tokens).subspan(last_request_.images(i).position(), kSpanTokens),
                testing::Each(kImageToken));
  }
  const std::string text = format_->tokenizer().Decode(rollout.sequence.tokens);
  EXPECT_THAT(text, testing::HasSubstr("<tool_result>[image not shown: it has"));
  EXPECT_THAT(text, testing::Not(testing::HasSubstr("SHA-256")));
}

TEST_F(AgentTest, CountsSpansAgainstTheContext) {
  task_.mutable_task()->add_images(TestImage("rgb.png"));
  EXPECT_THAT(Play({}).verdict->note(), testing::HasSubstr("no vision tower"));
  vision_ = kVision;
  output_ = TestImage("rgb.png");
  job_.mutable_agent()->set_max_image_bytes(1 << 20);
  const std::vector<std::vector<int32_t>> endless(9, Call("cat a.png"));
  for (int context = 2; context < 70; ++context) {
    job_.mutable_agent()->set_max_context(context);
    const Rollout full = Play(endless);
    EXPECT_EQ(full.end_reason(), full.sequence.tokens.empty() ? proto::TASK_ERROR : proto::CONTEXT_LIMIT);
    EXPECT_LE(full.sequence.size(), context);
    EXPECT_EQ(std::ranges::count(full.sequence.tokens, kImageToken), full.sequence.images.size() * kSpanTokens);
  }
}

TEST(ResultEvent, ReplacesABadImageByItsCause) {
  proto::Job::Agent limits;
  const std::string file = TestImage("rgb.png");
  EXPECT_EQ(ResultEvent(limits, Printed(file)).result().output(), file) << "images are off";
  limits.set_max_image_bytes(file.size());
  EXPECT_EQ(ResultEvent(limits, Printed(file)).image(), file);
  for (const auto& [result, cause] : {std::pair(Printed(file.substr(0, file.size() / 2)), "truncated"),
                                      {Printed(file + "x"), "the limit is"},
                                      {Printed(file, /*omitted_bytes=*/4), "it has 4100 bytes"}}) {
    const proto::RolloutEvent event = ResultEvent(limits, result);
    EXPECT_EQ(event.image(), "");
    EXPECT_THAT(event.result().output(), testing::HasSubstr(cause));
  }
}

}  // namespace
}  // namespace baton
