#include "absl/strings/str_join.h"
#include "base/testing.h"
#include "rollout/tasks/demonstrations.h"
#include "rollout/tasks/program.h"
#include "rollout/tasks/scripts.h"

namespace baton {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

TEST(ExtractProgram, FindsTheProgram) {
  EXPECT_EQ(ExtractProgram("Sure:\n```python\n  a\n```\nUse it so:\n```python\nb\n```"), "  a\n");
  EXPECT_EQ(ExtractProgram("```bash\npip install x\n```\n```\na\n```"), "a\n");
  EXPECT_EQ(ExtractProgram("```bash\nls\n```"), "ls\n");
  EXPECT_EQ(ExtractProgram("```py\na\nb"), "a\nb\n");
  EXPECT_EQ(ExtractProgram("    return a\n"), "    return a\n");
  EXPECT_EQ(ExtractProgram("    return a\n```\n"), "    return a\n");
  EXPECT_EQ(ExtractProgram(""), "");
}

TEST(Scripts, ReadsCommandsAndAnswers) {
  EXPECT_THAT(ParseScripts(R"({"task": 1, "commands": ["a", "b"]} {"task": "x", "answer": "42"})", "s"),
              IsOkAndHolds(
                  ElementsAre(Pair("1", FieldsAre(ElementsAre("a", "b"), "")), Pair("x", FieldsAre(IsEmpty(), "42")))));
}

TEST(Scripts, RefusesMistakes) {
  EXPECT_THAT(ParseScripts(R"({"task": 1, "command": "a"})", "s").status(), IsBadInput("did you mean \"commands\""));
  EXPECT_THAT(ParseScripts(R"({"task": 1})", "s").status(), IsBadInput("s: line 1: \"commands\" is missing"));
  EXPECT_THAT(ParseScripts(R"({"task": 1, "commands": []} {"task": "1", "commands": []})", "s").status(),
              IsBadInput("a second script"));
}

constexpr std::string_view kUser = R"({"role": "user", "content": [{"type": "text", "text": "u"}]})";
constexpr std::string_view kCall = R"({"role": "assistant", "content": null, "reasoning_content": "r", "tool_calls": [
    {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"a\": 1}"}},
    {"id": "2", "function": {"name": "g", "arguments": {}}}]})";
constexpr std::string_view kResult = R"({"role": "tool", "tool_call_id": "1", "content": ""})";

absl::StatusOr<std::vector<Demonstration>> Conversation(const std::vector<std::string_view>& messages) {
  return ParseDemonstrations(absl::StrCat(R"({"messages": [)", absl::StrJoin(messages, ","), "]}"), "d");
}

TEST(Demonstrations, ReadsOpenAiMessages) {
  const Demonstration expected = {
      {Role::kUser, "u"}, {Role::kAssistant, "", "r", {{"f", R"({"a":1})"}, {"g", "{}"}}}, {Role::kTool, ""}};
  EXPECT_THAT(Conversation({kUser, kCall, kResult}), IsOkAndHolds(ElementsAre(expected)));
}

TEST(Demonstrations, RefusesMistakes) {
  const std::pair<std::vector<std::string_view>, const char*> cases[] = {
      {{kUser}, "no assistant message"},
      {{kCall}, "d: line 1: message 1: an assistant message must follow"},
      {{kUser, kCall, kCall}, "message 3: an assistant message must follow"},
      {{kUser, kResult}, "answers no call"},
      {{kUser, kCall, kResult, kResult}, "expected the one for \"2\""},
      {{kUser, R"({"role": "system", "content": ""})"}, "only the first"},
      {{R"({"role": "human"})"}, "not \"human\""},
      {{R"({"role": "user"})"}, "\"content\" is missing"},
      {{R"({"role": "user", "content": [{"type": "image_url"}]})"}, "only parts like"},
      {{kUser, R"({"role": "assistant", "tool_call": []})"}, "did you mean \"tool_calls\""},
      {{kUser, R"({"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]})"},
       "\"arguments\": invalid JSON"},
      {{kUser, R"({"role": "assistant", "tool_calls": [{"function": 1}]})"}, "\"name\" is missing"},
      {{"1"}, "must be an object with a role and content"},
  };
  for (const auto& [messages, cause] : cases) EXPECT_THAT(Conversation(messages).status(), IsBadInput(cause));
}

}  // namespace
}  // namespace baton
