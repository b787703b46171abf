// Where an installation keeps its parts.
#pragma once

#include <filesystem>
#include <string_view>

namespace baton {

// A program installed beside the running one, such as "baton-worker".
std::filesystem::path SiblingProgram(std::string_view name);

// $BATON_CACHE, or else "baton" in the user's cache folder. Holds what can be fetched or built again.
std::filesystem::path CacheFolder();

}  // namespace baton
