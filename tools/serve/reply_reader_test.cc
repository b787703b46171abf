#include "tools/serve/reply_reader.h"

#include "base/files.h"
#include "base/random.h"
#include "base/testing.h"
#include "base/text.h"
#include "model/text/test_tokenizer.h"

namespace baton {
namespace {

class ReplyReaderTest : public ::testing::Test {
 protected:
  ReplyReaderTest() {
    const Json tokenizer = TestTokenizerJson(
        {"<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>", "<think>", "</think>",
         "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<｜begin▁of▁sentence｜>",
         "<｜end▁of▁sentence｜>", "<｜System｜>", "<｜User｜>", "<｜Assistant｜>", "｜DSML｜"});
    EXPECT_OK(WriteFileAtomically(folder_.path() / "tokenizer.json", DumpJson(tokenizer)));
  }

  std::unique_ptr<ChatFormat> Load(const std::string& name, bool thinking) {
    return ChatFormat::Load(folder_.path(), {.format = name, .thinking = thinking}).value();
  }

  static void Append(const api::ReplyPart& part, Message& whole) {
    EXPECT_EQ(ToValidUtf8(part.content), part.content);
    whole.reasoning += part.reasoning;
    whole.content += part.content;
    whole.tool_calls.insert(whole.tool_calls.end(), part.tool_calls.begin(), part.tool_calls.end());
  }

  const ScratchFolder folder_;
};

TEST_F(ReplyReaderTest, AStreamOfSingleBytesAddsUpToTheWholeReply) {
  for (const char* name : {"chatml", "qwen3", "llama3", "v41", "plain"}) {
    for (const bool thinking : {false, true}) {
      const std::unique_ptr<ChatFormat> format = Load(name, thinking);
      std::vector<int32_t> call = Load(name, false)->RenderReply({.tool_calls = {{"bash", R"({"command":"ls"})"}}});
      call.pop_back();
      const std::string call_text = format->tokenizer().Decode(call);
      const std::string pieces[] = {call_text,
                                    call_text.substr(0, 12),
                                    "<think>",
                                    "</think>",
                                    "<",
                                    "\n",
                                    "\n\n",
                                    " ",
                                    "`",
                                    "{",
                                    "é",
                                    "\xe2\x82",
                                    "\xff",
                                    "ST",
                                    "OP",
                                    "a",
                                    "<|python_tag|>"};
      for (uint64_t seed = 0; seed < 600; ++seed) {
        std::string bytes;
        for (uint64_t i = 0; i < seed % 9; ++i) bytes += pieces[RandomBits(seed, i) % std::size(pieces)];
        const ReplyRules rules = {.format = format.get(), .calls = seed % 4 != 0, .stop_sequences = {"STOP", "aéa"}};
        ReplyReader reader(rules);
        Message streamed = {.role = Role::kAssistant};
        for (const char byte : bytes) {
          reader.Add({.chosen = {.bytes = std::string(1, byte)}});
          Append(reader.TakePart(), streamed);
        }
        reader.EndByLength();
        Append(reader.TakePart(), streamed);

        std::string text = ToValidUtf8(bytes);
        text = text.substr(0, std::min(text.find("STOP"), text.find("aéa")));
        ASSERT_EQ(streamed, format->ParseText(text, {.calls = rules.calls}).message)
            << name << thinking << ": " << text;
      }
    }
  }
}

TEST_F(ReplyReaderTest, HoldsBackOnlyWhatIsUndecided) {
  const std::unique_ptr<ChatFormat> format = Load("qwen3", /*thinking=*/true);
  const ReplyRules rules = {.format = format.get(), .calls = true, .stop_sequences = {"END"}};
  ReplyReader reader(rules);
  const auto add = [&](const char* bytes) {
    reader.Add({.chosen = {.bytes = bytes}});
    return reader.TakePart();
  };
  EXPECT_EQ(add("<think>\nhm").reasoning, "hm");
  EXPECT_EQ(add("\n</think>\n\na <to").content, "a");
  EXPECT_EQ(add("y> E").content, " <toy>");
  EXPECT_EQ(add("NDING").content, " ");
  EXPECT_EQ(reader.ending().value_or(api::Ending()).stop_sequence, "END");
  EXPECT_EQ(reader.sampled_tokens(), 4);
}

}  // namespace
}  // namespace baton
