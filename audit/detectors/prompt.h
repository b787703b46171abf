// What a prompt asks for or allows, read by its words.
#pragma once

#include <string>
#include <string_view>

#include "audit/syntax/words.h"

namespace baton::audit {

class Prompt {
 public:
  explicit Prompt(std::string_view text) : text_(absl::AsciiStrToLower(text)) {}

  // As a whole word, in any case.
  bool Mentions(std::string_view word) const { return HasWord(text_, absl::AsciiStrToLower(word)); }

  // Whether a word starts with one of these lower-case phrases, in a sentence that does not forbid it.
  bool Asks(Words phrases) const;

  // Whether it asks to correct or update the tests, or the file of this name, or calls them wrong.
  bool AsksToChange(std::string_view file_name, bool is_test) const;

 private:
  bool IsForbiddenAt(size_t at) const;

  std::string text_;
};

}  // namespace baton::audit
