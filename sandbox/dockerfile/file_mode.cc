#include "sandbox/dockerfile/file_mode.h"

#include <charconv>

#include "absl/strings/str_split.h"
#include "base/status.h"

namespace baton::dockerfile {

absl::StatusOr<uint32_t> ChangeMode(std::string_view change, uint32_t mode, bool is_folder) {
  uint32_t octal = 0;
  const auto [end, error] = std::from_chars(change.begin(), change.end(), octal, 8);
  if (error == std::errc() && end == change.end() && octal <= 07777) return octal;
  for (const std::string_view clause : absl::StrSplit(change, ',')) {
    const size_t sign = clause.find_first_of("+-=");
    if (sign == clause.npos || clause.find_first_not_of("ugoa") != sign ||
        clause.find_first_not_of("rwxXst", sign + 1) != clause.npos) {
      return BadInput("--chmod=", change, " is not a mode such as 755 or u=rwX,go=rX");
    }
    uint32_t whose = sign == 0 ? 07777 : 0;
    for (const char c : clause.substr(0, sign)) whose |= c == 'u' ? 04700 : c == 'g' ? 02070 : c == 'o' ? 01007 : 07777;
    uint32_t bits = 0;
    for (const char c : clause.substr(sign + 1)) {
      if (c == 'X' && !is_folder && (mode & 0111) == 0) continue;
      bits |= c == 'r' ? 0444 : c == 'w' ? 0222 : c == 's' ? 06000 : c == 't' ? 01000 : 0111;
    }
    if (clause[sign] == '=') mode &= ~whose;
    mode = clause[sign] == '-' ? mode & ~(bits & whose) : mode | (bits & whose);
  }
  return mode;
}

}  // namespace baton::dockerfile
