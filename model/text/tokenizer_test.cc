// What the comparison with the `tokenizers` library, in tests/text, cannot show.
#include "model/text/tokenizer.h"

#include <thread>

#include "base/testing.h"
#include "model/text/test_tokenizer.h"

namespace baton {
namespace {

using ::testing::ElementsAre;

Tokenizer Make(const Json& json) { return Tokenizer::FromJson(DumpJson(json)).value(); }

TEST(Tokenizer, OnlyMarkupHoldsControlTokens) {
  const Tokenizer tokenizer = Make(TestTokenizerJson({"<s>", "  "}));
  EXPECT_THAT(tokenizer.EncodeWithSpecialTokens("abc<s>  "), ElementsAre(129, 130, 131));
  EXPECT_THAT(tokenizer.EncodePlain("<s>  "), ElementsAre('<', 's', '>', 131));
  EXPECT_THAT(tokenizer.EncodeParts({{"<s>a", true}, {"b<s", false}, {">", true}}),
              ElementsAre(130, 128, '<', 's', '>'));
}

TEST(Tokenizer, MergesCannotReachAControlToken) {
  Json json = TestTokenizerJson({});
  json["added_tokens"].push_back({{"id", 129}, {"content", "abc"}, {"special", true}});
  for (const bool ignore_merges : {false, true}) {
    json["model"]["ignore_merges"] = ignore_merges;
    EXPECT_THAT(Make(json).EncodePlain("abc"), ElementsAre('a', 'b', 'c'));
  }
}

TEST(Tokenizer, ReadsInvalidUtf8AsTheReplacementCharacter) {
  Json json = TestTokenizerJson({});
  json["pre_tokenizer"]["use_regex"] = true;
  json["model"]["vocab"].update({{"ï", 200}, {"¿", 201}, {"½", 202}});
  const Tokenizer tokenizer = Make(json);
  EXPECT_EQ(tokenizer.Decode(tokenizer.EncodePlain("a\xF0\x9F x\xC3")), "a\uFFFD x\uFFFD");
  EXPECT_EQ(tokenizer.Decode({200}), "\xEF");
}

TEST(Tokenizer, DescribesItsIds) {
  const Tokenizer tokenizer = Make(TestTokenizerJson({"<é>"}));
  EXPECT_EQ(tokenizer.size(), 131);
  EXPECT_EQ(tokenizer.Spelling(' '), "Ġ");
  EXPECT_EQ(tokenizer.Decode({' ', -1, 0, 130, 131}), " <é>");
  EXPECT_EQ(tokenizer.Find("<é>"), 130);
  EXPECT_EQ(tokenizer.Find("abc"), 129);
  EXPECT_EQ(tokenizer.Find("bc"), std::nullopt);
}

TEST(Tokenizer, ThreadsMayShareOne) {
  Json json = TestTokenizerJson({});
  json["pre_tokenizer"]["use_regex"] = true;
  const Tokenizer tokenizer = Make(json);
  std::vector<std::jthread> threads(4);
  std::string text;
  for (std::jthread& thread : threads) {
    text += "abc, 12 ab\n";
    thread = std::jthread([&tokenizer, text] {
      for (int i = 0; i < 2000; ++i) ASSERT_EQ(tokenizer.Decode(tokenizer.EncodePlain(text)), text);
    });
  }
}

TEST(Tokenizer, RefusesByNameWhatItDoesNotSupport) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model": {"type": "Unigram"}})", "Unigram"},
      {R"({"model": {"byte_fallback": true}})", "byte_fallback"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"merges": ["a x"]}})", "merge 1 (a x)"},
      {R"({"model": {"merges": ["a"]}})", "not a pair"},
      {R"({"model": {"vocab": {"x": 2000000000}}})", "2000000000"},
      {R"({"model": {"vocab": {"x": -1}}})", "not -1"},
      {R"({"model": {"vocab": {"x": 128}}})", "two tokens with id 128"},
      {R"({"model": null})", "key 'model' not found"},
      {R"({"normalizer": {"type": "Precompiled"}})", "Precompiled"},
      {R"({"pre_tokenizer": {"type": "Metaspace"}})", "Metaspace"},
      {R"({"pre_tokenizer": null})", "no ByteLevel"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "MergedWithNext"}})", "MergedWithNext"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}}})", "cannot compile"},
      {R"({"decoder": {"type": "Metaspace"}})", "decoder Metaspace"},
      {R"({"added_tokens": [{"id": 1, "content": ""}]})", "is empty"},
      {R"({"added_tokens": [7]})", "not a tokenizer"},
  };
  for (const auto& [patch, cause] : cases) {
    Json json = TestTokenizerJson({});
    json.merge_patch(*ParseJson(patch));
    EXPECT_THAT(Tokenizer::FromJson(DumpJson(json)).status(), IsBadInput(cause)) << patch;
  }
}

}  // namespace
}  // namespace baton
