// How a process shares the cores between its tensor work and everything else.
#pragma once

namespace baton {

class Model;

// Makes idle OpenMP threads sleep after 1 ms instead of 200, which they would take from sandboxes and the coordinator.
// Call it first in main. A setting in the environment wins.
void LimitSpinWaiting();

// Starts the OpenMP runtime and deletes its marker in /dev/shm, which it would leave behind in a process that is killed
// or ends with _Exit. Call it after LimitSpinWaiting.
void RemoveOpenMpMarker();

// LibTorch's choice: OMP_NUM_THREADS, or else one for each core that we may use. Ask before calling UseThreads.
int AvailableThreads();

// How many of `available` threads are worth using to serve `model`.
int ServingThreads(const Model& model, int available);

// For the calling thread's tensor operations from now on.
void UseThreads(int threads);

}  // namespace baton
