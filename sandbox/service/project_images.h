// The image store as one project sees it.
#pragma once

#include <memory>
#include <string>

#include "sandbox/image/store.h"

namespace baton::sandbox {

// An image that is added through the result is the project's, and no other finds it, by name or by id. Those that were
// added to `store` in any other way are for all. A project's names are "projects/PROJECT/NAME" in `store`, so it can
// replace no other's; the default project's are as given, and a name that was for all stays so. It cannot untag, list
// or collect.
std::shared_ptr<image::Store> ImagesOfProject(std::shared_ptr<image::Store> store, std::string project);

}  // namespace baton::sandbox
