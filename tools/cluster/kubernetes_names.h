// What Kubernetes takes as a name, so that a bad one is refused by its key before anything is submitted.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace baton::kubernetes {

inline bool IsLabelValue(std::string_view text) {
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.'; };
  return text.empty() || (text.size() <= 63 && std::ranges::all_of(text, is_allowed) &&
                          absl::ascii_isalnum(text.front()) && absl::ascii_isalnum(text.back()));
}

inline bool IsDnsName(std::string_view text) {
  const auto is_allowed = [](char c) { return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-'; };
  const auto is_part = [&](std::string_view part) {
    return !part.empty() && std::ranges::all_of(part, is_allowed) && part.front() != '-' && part.back() != '-';
  };
  const std::vector<std::string_view> parts = absl::StrSplit(text, '.');
  return text.size() <= 253 && std::ranges::all_of(parts, is_part);
}

inline bool IsDnsLabel(std::string_view text) {
  return text.size() <= 63 && text.find('.') == std::string_view::npos && IsDnsName(text);
}

// Of a label or a taint: "gpu" or "example.com/gpu".
inline bool IsQualifiedName(std::string_view text) {
  if (const size_t slash = text.find('/'); slash != std::string_view::npos) {
    if (!IsDnsName(text.substr(0, slash))) return false;
    text.remove_prefix(slash + 1);
  }
  return !text.empty() && IsLabelValue(text);
}

}  // namespace baton::kubernetes
