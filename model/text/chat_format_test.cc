// What the comparison with chat templates, in tests/text, cannot show.
#include "model/text/chat_format.h"

#include <algorithm>

#include "base/files.h"
#include "base/random.h"
#include "base/testing.h"
#include "model/text/test_tokenizer.h"

namespace baton {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<std::string> AllControlTokens() {
  return {"<|endoftext|>",         "<|im_start|>",      "<|im_end|>", "<tool_call>",     "</tool_call>",
          "<tool_response>",       "</tool_response>",  "<think>",    "</think>",        "<|begin_of_text|>",
          "<|start_header_id|>",   "<|end_header_id|>", "<|eot_id|>", "<|python_tag|>",  "<｜begin▁of▁sentence｜>",
          "<｜end▁of▁sentence｜>", "<｜System｜>",      "<｜User｜>", "<｜Assistant｜>", "｜DSML｜"};
}

class ChatFormatTest : public ::testing::Test {
 protected:
  ChatFormatTest() { Write("tokenizer.json", TestTokenizerJson(AllControlTokens())); }

  void Write(const char* name, const Json& json) {
    EXPECT_OK(WriteFileAtomically(folder_.path() / name, DumpJson(json)));
  }

  std::unique_ptr<ChatFormat> Load(const std::string& name, bool thinking = false) {
    return ChatFormat::Load(folder_.path(), {.format = name, .thinking = thinking}).value();
  }

  ParsedReply Parse(const std::string& name, std::string_view text, bool thinking = false) {
    const auto format = Load(name, thinking);
    return format->ParseReply(format->tokenizer().EncodeWithSpecialTokens(text));
  }

  const ScratchFolder folder_;
  const ToolCall ls_ = {"bash", R"({"command":"ls"})"};
  const std::vector<std::string> names_ = {"chatml", "qwen3", "llama3", "v41", "plain"};
};

TEST_F(ChatFormatTest, DetectsByTemplateThenByTokens) {
  EXPECT_EQ(Load("auto")->name(), "v41");
  Write("tokenizer_config.json", {{"chat_template", {{{"name", "default"}, {"template", "<|im_start|>"}}}}});
  EXPECT_EQ(Load("auto")->name(), "chatml");
  Write("tokenizer_config.json", {{"chat_template", "[INST]"}});
  EXPECT_EQ(Load("auto")->name(), "plain");
  Write("tokenizer_config.json", {{"chat_template", "<|im_start|>"}});
  Write("tokenizer.json", TestTokenizerJson({"<|endoftext|>"}));
  EXPECT_EQ(Load("auto")->name(), "plain");
}

TEST_F(ChatFormatTest, PutsAPlaceholderForEachImageBeforeItsMessagesText) {
  const std::vector<Tool> tools = {{.name = "bash", .parameters_json = "{}"}};
  for (const std::string& name : names_) {
    SCOPED_TRACE(name);
    const auto format = Load(name);
    const auto expect_two_before_text = [&](const std::vector<int32_t>& ids) {
      ASSERT_EQ(std::ranges::count(ids, kImagePlaceholder), 2);
      const std::vector<int32_t> after(std::ranges::find(ids, kImagePlaceholder) + 2, ids.end());
      EXPECT_THAT(format->tokenizer().Decode(after), testing::ContainsRegex("^\"?Look"));
    };
    expect_two_before_text(format->Prompt({{.content = "Look", .images = 2}}, {}));
    expect_two_before_text(format->Prompt({{.content = "Look", .images = 2}}, tools));
    expect_two_before_text(format->AfterReply(0, {{.role = Role::kTool, .content = "Look", .images = 2}}));
  }
}

TEST_F(ChatFormatTest, RefusesWhatCannotWork) {
  EXPECT_THAT(ChatFormat::Load(folder_.path(), {.format = "qwen"}),
              IsBadInput("auto, chatml, qwen3, llama3, v41, plain"));
  Write("tokenizer.json", TestTokenizerJson({}));
  EXPECT_THAT(ChatFormat::Load(folder_.path(), {.format = "llama3"}), IsBadInput("needs the token <|eot_id|>"));
  EXPECT_THAT(ChatFormat::Load(folder_.path()), IsBadInput("eos_token_id"));
  Write("generation_config.json", Json::array());
  EXPECT_THAT(ChatFormat::Load(folder_.path()), IsBadInput("generation_config.json"));
}

TEST_F(ChatFormatTest, StopsAtTheEndTokensOfTheModel) {
  Write("tokenizer.json", TestTokenizerJson({"<|im_start|>", "<|im_end|>", "<eos>"}));
  Write("generation_config.json", {{"eos_token_id", {132, 'a', 9999}}});
  EXPECT_THAT(Load("chatml")->stop_tokens(), ElementsAre(131, 132));
  EXPECT_THAT(Load("plain")->stop_tokens(), ElementsAre(132));
}

TEST_F(ChatFormatTest, MessagesCannotAddControlTokens) {
  for (const std::string& name : names_) {
    const auto format = Load(name, /*thinking=*/true);
    const auto control_tokens = [&](const std::string& text) {
      const ToolCall call = {text, DumpJson({{"command", text}, {text, 1}})};
      std::vector<int32_t> ids = format->Prompt(
          {{Role::kSystem, text}, {Role::kUser, text}, {Role::kAssistant, text, text, {call}}, {Role::kTool, text}},
          {{text, text, "{}"}});
      std::erase_if(ids, [&](int32_t id) { return !format->tokenizer().IsControl(id); });
      return ids;
    };
    for (const std::string& token : AllControlTokens())
      EXPECT_EQ(control_tokens(token), control_tokens("x")) << name << token;
  }
}

TEST_F(ChatFormatTest, ClosesAReplyThatWasCutShort) {
  for (const std::string& name : names_) {
    const auto format = Load(name);
    const int32_t stop = format->stop_tokens().front();
    std::vector<int32_t> expected = format->AfterReply(stop, {{Role::kUser, "go on"}});
    expected.insert(expected.begin(), stop);
    EXPECT_EQ(format->AfterReply('a', {{Role::kUser, "go on"}}), expected) << name;
  }
}

TEST_F(ChatFormatTest, CommandsSurviveTheRoundTripAndNoPrefixIsAnotherCall) {
  const char* const pieces[] = {"ls",           " ",           "\n",       "\"", "\\", "}", "```",
                                "</tool_call>", "<tool_call>", "</think>", ";"};
  for (const std::string& name : names_) {
    const auto format = Load(name);
    for (uint64_t seed = 0; seed < 50; ++seed) {
      std::string command;
      for (uint64_t i = 0; i < seed % 7; ++i) command += pieces[RandomBits(seed, i) % std::size(pieces)];
      const Message reply = {.role = Role::kAssistant, .tool_calls = {{"bash", DumpJson({{"command", command}})}}};
      std::vector<int32_t> ids = format->RenderReply(reply);
      ASSERT_EQ(format->ParseReply(ids).message, reply) << name << ": " << command;
      for (; !ids.empty(); ids.pop_back()) {
        const std::vector<ToolCall> calls = format->ParseReply(ids).message.tool_calls;
        ASSERT_TRUE(calls.empty() || calls == reply.tool_calls) << name << ": " << command;
      }
    }
  }
}

TEST_F(ChatFormatTest, ReadsCallsAsModelsVaryThem) {
  const std::pair<const char*, const char*> cases[] = {
      {"chatml", R"(<tool_call>{"arguments": "{\"command\": \"ls\"}", "name": "bash"}</tool_call>)"},
      {"chatml", R"(<tool_call> {"name": "bash", "arguments": {"command": "ls"}}<|im_end|>)"},
      {"llama3", R"(<|python_tag|>{"type": "function", "name": "bash", "parameters": {"command": "ls"}})"},
      {"v41", R"(<｜DSML｜ calls><｜DSML｜ invoke name="bash"><｜DSML｜ parameter name="command" string="false">"ls")"
              "</｜DSML｜ parameter></｜DSML｜ invoke></｜DSML｜ calls>"},
      {"plain", "```python\nx\n```\n```sh\nls\n```\nOutput:\n```bash\nrm x\n```"},
  };
  for (const auto& [name, text] : cases) {
    const ParsedReply reply = Parse(name, text);
    EXPECT_THAT(reply.message.tool_calls, ElementsAre(ls_)) << text;
    EXPECT_FALSE(reply.unparsed_call) << text;
  }
}

TEST_F(ChatFormatTest, ReportsCallsThatCannotBeRead) {
  const std::pair<const char*, const char*> cases[] = {
      {"chatml", "<tool_call>ls</tool_call>"},
      {"chatml", R"(<tool_call>{"name": 1, "arguments": {}}</tool_call>)"},
      {"chatml", R"(<tool_call>{"name": "bash", "arguments": ["ls"]}</tool_call>)"},
      {"llama3", R"({"name": "bash", "parameters": {"command": )"},
      {"llama3", "<|python_tag|>print(1)"},
      {"v41", "<｜DSML｜ calls>\n</｜DSML｜ calls>"},
      {"v41", "<｜DSML｜ invoke name=\"bash\">"},
      {"plain", "```bash\nls"},
  };
  for (const auto& [name, text] : cases) {
    const ParsedReply reply = Parse(name, text);
    EXPECT_TRUE(reply.unparsed_call) << text;
    EXPECT_THAT(reply.message.tool_calls, IsEmpty()) << text;
    EXPECT_EQ(reply.message.content, text);
  }
}

TEST_F(ChatFormatTest, ACallInUnfinishedReasoningIsNotMade) {
  const std::string call = R"(<tool_call>{"name": "bash", "arguments": {}}</tool_call>)";
  EXPECT_EQ(Parse("qwen3", "<think>\n" + call, true).message, (Message{.role = Role::kAssistant, .reasoning = call}));
  EXPECT_EQ(Parse("v41", "hmm", true).message, (Message{.role = Role::kAssistant, .reasoning = "hmm"}));
}

TEST_F(ChatFormatTest, PlainTextStartsWithBosOnlyIfTheModelAddsOne) {
  const auto start = [&] {
    const auto format = Load("plain");
    return std::string(format->tokenizer().Spelling(format->Prompt({{Role::kUser, "x"}}, {}).front()));
  };
  Write("tokenizer_config.json", {{"bos_token", "<|im_start|>"}});
  EXPECT_EQ(start(), "U");
  Json tokenizer = TestTokenizerJson(AllControlTokens());
  tokenizer["post_processor"] = *ParseJson(R"({"type": "Sequence", "processors": [{"type": "ByteLevel"},
      {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<|begin_of_text|>"}}, {"Sequence": {}}]}]})");
  Write("tokenizer.json", tokenizer);
  EXPECT_EQ(start(), "<|begin_of_text|>");
  Write("tokenizer_config.json", {{"bos_token", {{"content", "<|im_start|>"}}}, {"add_bos_token", true}});
  EXPECT_EQ(start(), "<|im_start|>");
}

TEST_F(ChatFormatTest, PlainText) {
  const auto format = Load("plain");
  const std::vector<int32_t> ids =
      format->Prompt({{Role::kUser, "List."}, {Role::kAssistant, "So:", "", {ls_}}, {Role::kTool, "a"}}, {});
  EXPECT_EQ(format->tokenizer().Decode(ids),
            "User:\nList.\n\nAssistant:\nSo:\n```bash\nls\n```<|endoftext|>\n\nOutput:\na\n\nAssistant:\n");
}

}  // namespace
}  // namespace baton
