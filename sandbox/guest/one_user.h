// Making an image's programs content with the one user that a sandbox has.
#pragma once

namespace baton::guest {

// Called in the sandbox's new root, before its first files are written.
void AdaptImageToOneUser();

}  // namespace baton::guest
