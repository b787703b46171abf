// Named instants at which a test can have a process killed. tests/jobs/chaos.py lists them.
#pragma once

namespace baton {

// If $BATON_FAULT_POINTS names a folder that holds a file called `name`, removes the file and raises SIGKILL. Without
// that variable it does nothing. Thread-safe.
void FaultPoint(const char* name);

}  // namespace baton
