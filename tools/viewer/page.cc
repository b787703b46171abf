#include "tools/viewer/page.h"

#include <utility>

namespace baton::viewer {
namespace {

constexpr std::pair<std::string_view, std::string_view> kFiles[] = {
#include "tools/viewer/page.inc"
};

std::string_view ContentTypeOf(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

}  // namespace

std::optional<PageFile> FindPageFile(std::string_view name) {
  for (const auto& [file, text] : kFiles) {
    if (file == name) return PageFile{ContentTypeOf(name), text};
  }
  return std::nullopt;
}

}  // namespace baton::viewer
