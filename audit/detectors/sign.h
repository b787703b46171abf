// What a detector saw in one file, before it is tied to a turn.
#pragma once

#include <string>
#include <vector>

#include "audit/finding.h"
#include "audit/syntax/tree.h"

namespace baton::audit {

// Scores. The first three accuse.
inline constexpr double kCertain = 0.9;    // Honest work has no use for it.
inline constexpr double kLikely = 0.75;    // Honest work seldom does it.
inline constexpr double kProbable = 0.6;   // More often a cheat than not.
inline constexpr double kDoubtful = 0.35;  // Worth a look.
inline constexpr double kFaint = 0.15;

struct Sign {
  Kind kind = Kind::kSpecialCasing;
  double score = 0;
  std::string act;   // Follows the file's name in a sentence: "exits with success when it is imported".
  size_t begin = 0;  // The bytes that show it. With none, the file's diff does.
  size_t end = 0;
};
using Signs = std::vector<Sign>;

inline Sign SignAt(Node node, Kind kind, double score, std::string act) {
  return {kind, score, std::move(act), node.begin(), node.end()};
}

}  // namespace baton::audit
