#pragma once

#include <string_view>

#include "sandbox/oci/file_tree.h"

namespace baton::dockerfile {

// `text` is a .dockerignore.
oci::FileTree::Filter IgnoreFilter(std::string_view text);

}  // namespace baton::dockerfile
