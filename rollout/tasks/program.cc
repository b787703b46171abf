#include "rollout/tasks/program.h"

#include <algorithm>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "base/fences.h"

namespace baton {

std::string ExtractProgram(std::string_view reply) {
  std::vector<FencedBlock> blocks = FindFencedBlocks(reply);
  const size_t first_fence = blocks.empty() ? reply.size() : blocks.front().begin;
  std::erase_if(blocks, [](const FencedBlock& block) { return absl::StripAsciiWhitespace(block.body).empty(); });
  if (blocks.empty()) return std::string(reply.substr(0, first_fence));
  constexpr std::string_view kAsides[] = {"bash", "sh", "shell", "console", "text", "txt", "plaintext", "output"};
  const auto program = std::ranges::find_if(
      blocks, [&](const FencedBlock& block) { return !absl::c_linear_search(kAsides, block.language); });
  return (program == blocks.end() ? blocks.front() : *program).body;
}

}  // namespace baton
