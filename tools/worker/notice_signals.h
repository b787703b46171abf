// SIGTERM and SIGINT as a preemption notice. A program that links this exits with kExitPreempted on either, from before
// its libraries are initialised, until OnFirstSignal is called. From then on only a SIGINT after the notice does that.
#pragma once

#include <functional>

namespace baton {

// Has the first signal call `notice`, on a thread of its own. Call it once.
void OnFirstSignal(std::function<void()> notice);

// True from the signal's arrival, which may be before `notice` is called.
bool SignalHasCome();

}  // namespace baton
