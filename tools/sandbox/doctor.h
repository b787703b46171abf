// `baton doctor`
#pragma once

namespace baton::sandbox {

// Tries each thing that sandboxes need, and prints what works and the remedy for what does not.
// Returns the exit code: 1 if sandboxes cannot run.
int Doctor(bool json, bool with_machines);

}  // namespace baton::sandbox
