#include "sandbox/dockerfile/ignore_file.h"

#include <fnmatch.h>

#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace baton::dockerfile {
namespace {

struct IgnoreRule {
  bool is_exception = false;
  std::vector<std::string> names;  // "**" stands for any number of them.
};

enum class Reach { kNone, kSomethingBelow, kWhole };

Reach ReachOf(const IgnoreRule& rule, const std::vector<std::string>& path) {
  // at[i]: the path so far matches the rule's first i names.
  const size_t count = rule.names.size();
  std::vector<bool> at(count + 1);
  at[0] = true;
  for (const std::string& name : path) {
    std::vector<bool> next(count + 1);
    bool is_alive = false;
    for (size_t i = 0; i < count; ++i) {
      if (!at[i]) continue;
      if (rule.names[i] == "**") {
        is_alive = next[i] = at[i + 1] = true;
      } else if (::fnmatch(rule.names[i].c_str(), name.c_str(), 0) == 0) {
        is_alive = next[i + 1] = true;
      }
    }
    if (next[count]) return Reach::kWhole;
    if (!is_alive) return Reach::kNone;
    at = std::move(next);
  }
  return Reach::kSomethingBelow;
}

}  // namespace

oci::FileTree::Filter IgnoreFilter(std::string_view text) {
  std::vector<IgnoreRule> rules;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    if (line.starts_with('#')) continue;
    line = absl::StripAsciiWhitespace(line);
    IgnoreRule rule{.is_exception = absl::ConsumePrefix(&line, "!")};
    const std::string pattern = oci::TreePath(absl::StripAsciiWhitespace(line));
    for (const std::string_view name : absl::StrSplit(pattern, '/', absl::SkipEmpty())) {
      if (name.starts_with("**") && name != "**") rule.names.emplace_back("**");
      rule.names.emplace_back(name);
    }
    if (pattern.empty()) continue;
    if (rule.names.back() == "**") rule.names.back() = "*";  // A rule covers all that is below what it matches.
    rules.push_back(std::move(rule));
  }
  return [rules = std::move(rules)](const std::string& path) {
    using enum oci::FileTree::Visibility;
    const std::vector<std::string> names = absl::StrSplit(path, '/');
    oci::FileTree::Visibility visibility = kShown;
    for (const IgnoreRule& rule : rules) {
      const Reach reach = ReachOf(rule, names);
      if (reach == Reach::kWhole) visibility = rule.is_exception ? kShown : kHidden;
      if (reach == Reach::kSomethingBelow && rule.is_exception && visibility == kHidden) visibility = kShownIfNotEmpty;
    }
    return visibility;
  };
}

}  // namespace baton::dockerfile
