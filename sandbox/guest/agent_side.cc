#include "sandbox/guest/agent_side.h"

namespace baton::guest {

void RestrictToAgent() {}

}  // namespace baton::guest
