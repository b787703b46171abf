// The files of tools/viewer/page, which are built into the program.
#pragma once

#include <optional>
#include <string_view>

namespace baton::viewer {

struct PageFile {
  std::string_view content_type;
  std::string_view text;
};

std::optional<PageFile> FindPageFile(std::string_view name);

}  // namespace baton::viewer
