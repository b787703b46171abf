#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "api/anthropic.h"
#include "api/openai.h"
#include "base/random.h"
#include "base/testing.h"

namespace baton::api {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;

constexpr char kOpenAiRequest[] = R"({
  "model": "m", "max_completion_tokens": 9.0, "stop": "END", "stream": true, "seed": null, "unknown": [1],
  "tools": [{"type": "function", "function": {"name": "ls", "description": "Lists.", "parameters": {"type": "object"}}}],
  "messages": [
    {"role": "system", "content": "One."}, {"role": "developer", "content": [{"type": "text", "text": "Two."}]},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}},
                                 {"type": "text", "text": "Go."}]},
    {"role": "assistant", "content": null, "reasoning_content": "Hm.", "tool_calls": [
      {"id": "a", "function": {"name": "ls", "arguments": "{ \"n\": 1 }"}},
      {"id": "b", "function": {"name": "ls", "arguments": ""}}]},
    {"role": "tool", "tool_call_id": "b", "content": "second"}, {"role": "tool", "tool_call_id": "a", "content": "first"},
    {"role": "user", "content": "More."}]})";

constexpr char kAnthropicRequest[] = R"({
  "model": "m", "max_tokens": 9, "stop_sequences": ["END"], "stream": true,
  "tools": [{"name": "ls", "description": "Lists.", "input_schema": {"type": "object"}}],
  "system": [{"type": "text", "text": "One."}, {"type": "text", "text": "Two.", "cache_control": {}}],
  "messages": [
    {"role": "user", "content": [{"type": "image", "source": {"type": "base64", "data": "UE5H"}},
                                 {"type": "text", "text": "Go."}]},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": ""},
      {"type": "tool_use", "id": "a", "name": "ls", "input": {"n": 1}},
      {"type": "tool_use", "id": "b", "name": "ls", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "b", "content": "second"},
      {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "first"}]},
      {"type": "text", "text": "More."}]}]})";

TEST(Requests, BothApisGiveOneConversation) {
  const std::vector<Message> expected = {
      {.role = Role::kSystem, .content = "One.\nTwo."},
      {.role = Role::kUser, .content = "Go.", .images = 1},
      {.role = Role::kAssistant, .reasoning = "Hm.", .tool_calls = {{"ls", R"({"n":1})"}, {"ls", "{}"}}},
      {.role = Role::kTool, .content = "first"},
      {.role = Role::kTool, .content = "second"},
      {.role = Role::kUser, .content = "More."}};
  for (const auto& request :
       {openai::ParseChatRequest(kOpenAiRequest), anthropic::ParseChatRequest(kAnthropicRequest)}) {
    ASSERT_OK(request);
    EXPECT_THAT(request->messages, ElementsAreArray(expected));
    EXPECT_THAT(request->images, ElementsAre("PNG"));
    EXPECT_THAT(request->tools, ElementsAre(testing::FieldsAre("ls", "Lists.", R"({"type":"object"})")));
    EXPECT_THAT(request->options.stop, ElementsAre("END"));
    EXPECT_EQ(request->options.max_tokens, 9);
    EXPECT_TRUE(request->options.stream);
  }
}

std::string With(const char* request, const char* pointer, const Json& value) {
  Json json = *ParseJson(request);
  json[Json::json_pointer(pointer)] = value;
  return DumpJson(json);
}

TEST(Requests, ErrorsNameTheField) {
  const auto open_ai = [](const char* at, const Json& value) {
    return openai::ParseChatRequest(With(kOpenAiRequest, at, value));
  };
  EXPECT_THAT(openai::ParseChatRequest("[]"), IsBadInput("must be a JSON object"));
  EXPECT_THAT(open_ai("/messages", Json::array()), IsBadInput("messages must have at least one"));
  EXPECT_THAT(open_ai("/messages/1/role", "robot"), IsBadInput("messages[1].role must be system"));
  EXPECT_THAT(open_ai("/max_completion_tokens", 0), IsBadInput("max_completion_tokens must be an integer from 1"));
  EXPECT_THAT(open_ai("/seed", ~uint64_t{0}), IsBadInput("seed must be an integer"));
  EXPECT_THAT(open_ai("/messages/3/tool_calls/0/function/arguments", "[1]"),
              IsBadInput("messages[3].tool_calls[0].function.arguments must hold a JSON object"));
  EXPECT_THAT(open_ai("/messages/2/content/0/image_url/url", "file:///picture.png"), IsBadInput("fetches nothing"));
  EXPECT_THAT(anthropic::ParseChatRequest(With(kAnthropicRequest, "/messages/2/role", "assistant")),
              IsBadInput("messages[2] is the assistant's"));
  EXPECT_THAT(anthropic::ParseChatRequest(With(kAnthropicRequest, "/tools/0/input_schema", 1)),
              IsBadInput("tools[0].input_schema must be an object"));
}

// Chat formats abort on a schema or arguments that are not an object.
TEST(Requests, NoValueInAnyPlaceBreaksThePromises) {
  const Json values = *ParseJson(R"([null, true, -1, 1e300, "", "x", "[]", [], [null], [[]], {}, {"type": 1}])");
  for (const bool is_openai : {true, false}) {
    const char* original = is_openai ? kOpenAiRequest : kAnthropicRequest;
    const Json leaves = ParseJson(original)->flatten();
    for (const auto& leaf : leaves.items()) {
      for (std::string place = leaf.key(); !place.empty(); place.resize(place.rfind('/'))) {
        const Json& value = values[RandomBits(std::hash<std::string>()(leaf.key()), place.size()) % values.size()];
        const std::string body = With(original, place.c_str(), value);
        const auto request = is_openai ? openai::ParseChatRequest(body) : anthropic::ParseChatRequest(body);
        if (absl::IsInvalidArgument(request.status())) continue;
        ASSERT_OK(request);
        EXPECT_FALSE(request->messages.empty()) << body;
        for (const Tool& tool : request->tools) EXPECT_TRUE(ParseJson(tool.parameters_json)->is_object()) << body;
        for (const Message& message : request->messages) {
          for (const ToolCall& call : message.tool_calls) EXPECT_TRUE(ParseJson(call.arguments_json)->is_object());
        }
      }
    }
  }
}

std::vector<Json> StreamedData(ReplyStream& stream) {
  std::string events = stream.Begin();
  for (const ReplyPart& part : std::vector<ReplyPart>{{.reasoning = "Hm."},
                                                      {.content = "One\n\n"},
                                                      {},
                                                      {.content = "two.", .tool_calls = {{"ls", "{}"}}},
                                                      {.tool_calls = {{"cd", R"({"to":"/"})"}}}}) {
    events += stream.Add(0, part);
  }
  events += stream.Finish(0, {});
  events += stream.End(5);
  std::vector<Json> data;
  for (std::string_view line : absl::StrSplit(events, '\n')) {
    if (absl::ConsumePrefix(&line, "data: ")) data.push_back(ParseJson(line).value_or(Json(line)));
  }
  return data;
}

TEST(Streams, OpenAiNumbersCallsAcrossParts) {
  std::vector<Json> data = StreamedData(*openai::NewChatStream({.include_usage = true}, {.id = "x", .prompt = {1, 2}}));
  ASSERT_EQ(data.size(), 8);
  EXPECT_EQ(data[2]["choices"][0]["delta"]["content"], "One\n\n");
  EXPECT_EQ(data[4]["choices"][0]["delta"]["tool_calls"][0]["index"], 1);
  EXPECT_EQ(data[5]["choices"][0]["finish_reason"], "tool_calls");
  EXPECT_EQ(data[6]["usage"]["total_tokens"], 7);
  EXPECT_EQ(data[7], "[DONE]");
}

TEST(Streams, AnthropicOpensAndClosesEachBlockOnce) {
  std::string shape;
  for (const Json& data : StreamedData(*anthropic::NewChatStream({}, {.id = "x"}))) {
    const std::string type = data.at("type");
    absl::StrAppend(&shape, type.substr(type.rfind('_') + 1), data.contains("index") ? DumpJson(data["index"]) : "",
                    " ");
  }
  EXPECT_EQ(shape,
            "start start0 delta0 stop0 start1 delta1 delta1 stop1 start2 delta2 stop2 start3 delta3 stop3 delta stop ");
}

}  // namespace
}  // namespace baton::api
