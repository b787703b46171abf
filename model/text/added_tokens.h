// Finding a tokenizer's added tokens in text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"

namespace baton {

struct AddedToken {
  int32_t id = 0;
  bool control = false;
  bool single_word = false;  // Not recognised next to a word character.
  bool strip_left = false;   // Swallows the whitespace before it.
  bool strip_right = false;
};

class AddedTokens {
 public:
  void Add(std::string_view spelling, const AddedToken& token);

  // Reports the tokens in valid UTF-8 `text`, leftmost and then longest first, and the text between them, in order.
  void Split(std::string_view text, bool find_control, absl::FunctionRef<void(std::string_view)> on_text,
             absl::FunctionRef<void(const AddedToken&)> on_token) const;

 private:
  struct Match {
    const AddedToken* token = nullptr;
    size_t size = 0;
  };

  Match LongestPrefix(std::string_view text, bool find_control) const;

  // A trie whose root is node 0.
  absl::flat_hash_map<std::pair<size_t, char>, size_t> children_;
  std::vector<std::optional<AddedToken>> tokens_by_node_ = {std::nullopt};
};

}  // namespace baton
