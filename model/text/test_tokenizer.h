// A small tokenizer.json for tests.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace baton {

// Printable ASCII, space and newline, whose ids are their bytes; the merges "a b" (128) and "ab c" (129); and then
// `added`, which are not marked special.
inline Json TestTokenizerJson(const std::vector<std::string>& added) {
  Json vocab = {{"Ġ", ' '}, {"Ċ", '\n'}, {"ab", 128}, {"abc", 129}};
  for (char c = '!'; c <= '~'; ++c) vocab[std::string(1, c)] = c;
  Json tokens = Json::array();
  for (const std::string& content : added) tokens.push_back({{"id", 130 + tokens.size()}, {"content", content}});
  return {{"added_tokens", tokens},
          {"pre_tokenizer", {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}}},
          {"model", {{"type", "BPE"}, {"vocab", vocab}, {"merges", {"a b", Json::array({"ab", "c"})}}}}};
}

}  // namespace baton
