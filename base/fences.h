// Markdown's fenced code blocks, as language models write them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

struct FencedBlock {
  size_t begin = 0;      // Where the opening fence starts.
  std::string language;  // In lower case; may be empty.
  std::string body;      // Whole lines, less the indentation of the opening fence.
  bool closed = false;   // Only the last block can be open.
};

// Beyond what Markdown allows, an opening fence may follow prose on its line, and a closing one may follow code.
std::vector<FencedBlock> FindFencedBlocks(std::string_view text);

// A block whose fence is longer than any run of backticks in `body`. It does not end in a newline.
std::string Fenced(std::string_view language, std::string_view body);

}  // namespace baton
