// What sets the agent's processes apart from the guest, where no namespace does.
#pragma once

namespace baton::guest {

// For each child of the guest, before it acts for the agent. It does nothing in a container.
void RestrictToAgent();

}  // namespace baton::guest
