#include "sandbox/guest/watch/descriptor_paths.h"

namespace baton::guest {

void ServeDescriptorPaths() {}

}  // namespace baton::guest
