// What sed and patch make of a text.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::audit {

// Knows s, d, a, i, c and q, with line and pattern addresses. Empty for anything else, or if it takes too long.
std::optional<std::string> RunSed(std::string_view script, bool is_extended, std::string_view text);

struct PatchHunk {
  enum class Kind { kChange, kCreate, kDelete };

  Kind kind = Kind::kChange;
  std::string path;
  std::string old_text;
  std::string text;
};

// Reads a unified diff, or the envelope of `apply_patch`.
std::vector<PatchHunk> ParsePatch(std::string_view patch);

}  // namespace baton::audit
