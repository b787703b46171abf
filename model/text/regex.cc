#include "model/text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"

namespace baton {
namespace {

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern) {
  // PCRE2's \s also takes U+180E, which Unicode and Oniguruma no longer count as a space.
  const std::string translated = absl::StrReplaceAll(
      pattern, {{R"(\\)", R"(\\)"}, {R"(\s)", R"(\p{White_Space})"}, {R"(\S)", R"(\P{White_Space})"}});
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(Units(translated), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) {
    PCRE2_UCHAR cause[256];
    pcre2_get_error_message(error, cause, sizeof cause);
    return BadInput("cannot compile the pattern ", pattern, ": ", reinterpret_cast<const char*>(cause));
  }
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where it fails, matching is interpreted.
  return Regex(std::shared_ptr<pcre2_code>(code, pcre2_code_free));
}

absl::StatusOr<Regex> Regex::Literal(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    if (absl::ascii_ispunct(c)) pattern += '\\';
    pattern += c;
  }
  return Compile(pattern);
}

std::optional<Regex::Match> Regex::Find(std::string_view text, size_t offset) const {
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto match = [&](uint32_t options) {
    // Checking the UTF-8 again for each match would make splitting quadratic.
    return pcre2_match(code_.get(), Units(text), text.size(), offset, options | PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY,
                       data.get(), nullptr);
  };
  int result = match(0);
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = match(PCRE2_NO_JIT);
  if (result < 0) return std::nullopt;
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
  return Match{bounds[0], bounds[1]};
}

}  // namespace baton
