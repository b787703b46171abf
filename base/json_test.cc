#include "base/json.h"

#include <cmath>

#include "base/files.h"
#include "base/json_scan.h"
#include "base/testing.h"

namespace baton {
namespace {

std::string RoundTrip(std::string_view text) {
  const absl::StatusOr<Json> json = ParseJson(text);
  return json.ok() ? DumpJson(*json) : json.status().ToString();
}

TEST(Json, KeepsValuesAndOrder) {
  for (const char* text : {R"({"z":[1,-2,0.5,true,null,[],{}],"a":{"é":"[\"\n"},"":18446744073709551615})", "[[1]]",
                           R"([["a",1]])", "7", "null"}) {
    EXPECT_EQ(RoundTrip(text), text);
  }
  EXPECT_EQ(RoundTrip(R"({"a":1,"b":2,"a":3})"), R"({"a":3,"b":2})");
}

TEST(Json, ReadsAnObjectAsLargeAsAVocabulary) {
  std::string text = R"({"":0)";
  for (int i = 0; i < 150'000; ++i) absl::StrAppend(&text, ",\"", i, "\":", i);
  text += "}";
  EXPECT_TRUE(RoundTrip(text) == text);
}

TEST(Json, ErrorsNameThePlaceBriefly) {
  EXPECT_THAT(ParseJson("{\n  \"a\": ?}"), IsBadInput("line 2, column 8"));
  for (const char* text : {"", "{} x", "[1e999]", "\"\xFF\"", "]"})
    EXPECT_THAT(ParseJson(text), IsBadInput("invalid JSON"));
  EXPECT_THAT(ParseJson(std::string_view("{}\0x", 4)), IsBadInput("NUL"));
  EXPECT_LT(ParseJson("\"" + std::string(10'000, 'x')).status().message().size(), 400);
}

TEST(Json, LimitsNesting) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_OK(ParseJson(nested(kMaxJsonDepth)));
  EXPECT_THAT(ParseJson(nested(kMaxJsonDepth + 1)), IsBadInput("nested"));
  EXPECT_OK(ParseJson("\"" + nested(kMaxJsonDepth + 1) + "\""));
}

TEST(Json, DumpsWhatJsonCannotHold) { EXPECT_EQ(DumpJson(Json::array({NAN, "\xFF"})), "[null,\"\uFFFD\"]"); }

TEST(Json, FileErrorsNameTheFile) {
  const ScratchFolder scratch;
  ASSERT_OK(WriteFileAtomically(scratch.path() / "cut.json", "{"));
  EXPECT_THAT(ReadJsonFile(scratch.path() / "cut.json").status(), IsBadInput("cut.json: invalid JSON"));
}

TEST(BracketedJsonSize, IgnoresBracketsInStrings) {
  EXPECT_EQ(BracketedJsonSize(R"({"a":["}\"}\\"]} rest)"), 16);
  EXPECT_EQ(BracketedJsonSize("[{}"), 3);
}

}  // namespace
}  // namespace baton
