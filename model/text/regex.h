#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace baton {

// A pattern from a tokenizer.json, where it is written for Oniguruma, run by PCRE2. Thread-safe.
class Regex {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  static absl::StatusOr<Regex> Compile(std::string_view pattern);
  static absl::StatusOr<Regex> Literal(std::string_view text);

  // The first non-empty match at or after `offset`. `text` must be valid UTF-8.
  std::optional<Match> Find(std::string_view text, size_t offset) const;

 private:
  explicit Regex(std::shared_ptr<const pcre2_real_code_8> code) : code_(std::move(code)) {}

  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace baton
