#pragma once

#include <filesystem>
#include <memory>

#include "storage/object_store.h"

namespace baton {

// An object is a file. It relies on rename alone, and not on locks, which shared file systems often lack.
std::unique_ptr<ObjectStore> OpenFolderObjects(const std::filesystem::path& folder);

}  // namespace baton
