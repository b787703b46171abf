#include "sandbox/image/names.h"

#include <algorithm>
#include <random>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace baton::image {
namespace {

constexpr std::string_view kIdPrefix = "sha256:";
constexpr std::string_view kLowerAndDigits = "abcdefghijklmnopqrstuvwxyz0123456789";

// These follow the grammar of github.com/distribution/reference.
bool IsPathPart(std::string_view part) {
  if (part.empty() || kLowerAndDigits.find(part.front()) == part.npos || kLowerAndDigits.find(part.back()) == part.npos)
    return false;
  return std::ranges::all_of(std::vector<std::string_view>(absl::StrSplit(part, absl::ByAnyChar(kLowerAndDigits))),
                             [](std::string_view gap) {
                               return gap == "." || gap == "_" || gap == "__" || gap.find_first_not_of('-') == gap.npos;
                             });
}

bool IsRegistry(std::string_view host) {
  if (const size_t colon = host.rfind(':'); colon != host.npos && !host.ends_with(']')) {
    if (colon + 1 == host.size() || !std::ranges::all_of(host.substr(colon + 1), absl::ascii_isdigit)) return false;
    host = host.substr(0, colon);
  }
  if (host.size() > 2 && host.starts_with('[') && host.ends_with(']'))
    return std::ranges::all_of(host.substr(1, host.size() - 2),
                               [](char c) { return absl::ascii_isxdigit(c) || c == ':'; });
  return std::ranges::all_of(std::vector<std::string_view>(absl::StrSplit(host, '.')), [](std::string_view label) {
    return !label.empty() && label.front() != '-' && label.back() != '-' &&
           std::ranges::all_of(label, [](char c) { return absl::ascii_isalnum(c) || c == '-'; });
  });
}

bool IsTag(std::string_view tag) {
  return !tag.empty() && tag.size() <= 128 && tag.front() != '.' && tag.front() != '-' &&
         std::ranges::all_of(tag, [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '-'; });
}

}  // namespace

bool IsDigest(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool IsId(std::string_view text) { return text.starts_with(kIdPrefix) && IsDigest(text.substr(kIdPrefix.size())); }

std::string IdOf(std::string_view digest) { return absl::StrCat(kIdPrefix, digest); }

absl::StatusOr<std::string> DigestOf(std::string_view id) {
  if (!IsId(id)) return BadInput("\"", id.substr(0, 100), "\" is not an id, which is sha256: and 64 hex digits");
  return std::string(id.substr(kIdPrefix.size()));
}

absl::StatusOr<std::string> NormalName(std::string_view name) {
  const auto refuse = [&](std::string_view why) {
    return BadInput("\"", name.substr(0, 300), "\" is not an image's name: ", why);
  };
  if (name.starts_with(kIdPrefix)) return refuse("sha256: starts an id, which has 64 hex digits and is not a name");
  std::string_view path = name.substr(0, name.find('@'));
  const std::string_view pin = name.substr(path.size());
  if (!pin.empty() && !IsId(pin.substr(1))) return refuse("sha256: and 64 hex digits must follow the @");
  std::string_view tag = pin.empty() ? ":latest" : "";
  if (const size_t last = path.find_last_of(":/"); last != path.npos && path[last] == ':') {
    tag = path.substr(last);
    path = path.substr(0, last);
    if (!IsTag(tag.substr(1))) return refuse("a tag has 1 to 128 letters, digits, dots, dashes and underscores");
  }
  if (!pin.empty()) tag = "";  // As in Docker, a digest overrides a tag.
  if (path.size() > 255) return refuse("it is longer than 255 characters");
  std::vector<std::string_view> parts = absl::StrSplit(path, '/');
  const size_t first = parts.size() > 1 && IsRegistry(parts[0]) ? 1 : 0;
  if (!std::all_of(parts.begin() + first, parts.end(), IsPathPart))
    return refuse("write lower-case letters and digits, with \".\", \"-\", \"_\" or \"/\" between them");
  if (first == 1 && (parts[0] == "docker.io" || parts[0] == "index.docker.io")) parts.erase(parts.begin());
  if (parts.size() == 2 && parts[0] == "library") parts.erase(parts.begin());
  return absl::StrCat(absl::StrJoin(parts, "/"), tag, pin);
}

std::string UniqueWord() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x", random(), random(), random());
}

}  // namespace baton::image
