#include "sandbox/guest/watch/witness.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <utility>

#include "sandbox/guest/agent_side.h"
#include "sandbox/guest/files.h"
#include "sandbox/guest/watch/descriptor_paths.h"
#include "sandbox/guest/watch/inspection.h"

namespace baton::guest {
namespace {

// The thread library handles two signals of its own, and sigaction refuses to touch them. PID 1 gets only the signals
// that it handles, and with these the agent could interrupt the guest's held calls.
void DropThreadLibrarySignals() {
  const uint64_t default_action[4] = {};
  for (const int signal : {32, 33}) ::syscall(SYS_rt_sigaction, signal, default_action, nullptr, sizeof(uint64_t));
}

}  // namespace

Witness::Witness(const std::vector<std::string>& patterns, bool records)
    : records_(records), watched_(patterns), missed_(patterns) {
  IgnoreLookups();
  ::sem_init(&thread_known_, 0, 0);
  ::sem_init(&trap_known_, 0, 0);
}

Witness* Witness::Start(const std::vector<std::string>& patterns) {
  auto* witness = new Witness(patterns, /*records=*/true);
  witness->SetTrap();
  return witness;
}

void Witness::StartWithoutRecording() { (new Witness({}, /*records=*/false))->SetTrap(); }

void Witness::SetTrap() {
  if (StartThread()) trap_ = CallTrap::Install(records_ ? InspectedCalls() : DescriptorPathCalls(), thread_);
  if (!trap_) failure_ = DescribeErrno("Nothing is recorded, as system calls cannot be trapped") + '.';
  ::sem_post(&trap_known_);
}

bool Witness::StartThread() {
  // Managing further arenas opens files under malloc's lock, which the thread that has to allow the open may need.
  ::mallopt(M_ARENA_MAX, 1);
  constexpr size_t kStackBytes = 256 << 10;  // The default could exceed a limit on the heap.
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kStackBytes);
  const auto serve = [](void* witness) -> void* {
    static_cast<Witness*>(witness)->Serve();
    return nullptr;
  };
  pthread_t thread{};
  const int error = ::pthread_create(&thread, &attributes, serve, this);
  ::pthread_attr_destroy(&attributes);
  DropThreadLibrarySignals();
  errno = error;
  return error == 0 && TEMP_FAILURE_RETRY(::sem_wait(&thread_known_)) == 0;
}

void Witness::Serve() {
  thread_ = static_cast<pid_t>(::syscall(SYS_gettid));
  ::sem_post(&thread_known_);
  TEMP_FAILURE_RETRY(::sem_wait(&trap_known_));
  const pid_t guest = ::getpid();
  while (trap_) {
    const HeldCall call = trap_->Await();
    Caller caller(call.thread);
    const bool is_agents = call.thread != guest;
    int error = is_agents && records_ ? Inspect(call, caller, watched_, log_) : 0;
    ::pthread_mutex_lock(&guard_mutex_);
    if (is_agents && guard_.Forbids(call, caller)) error = EACCES;
    const bool answered = is_agents && error == 0 && IsConfined() && AnswerDescriptorPath(*trap_, call, caller);
    if (!answered) trap_->Release(call, error);
    ::pthread_mutex_unlock(&guard_mutex_);
  }
}

bool Witness::SetGuard(FolderGuard guard) {
  ::pthread_mutex_lock(&guard_mutex_);
  std::swap(guard_, guard);
  ::pthread_mutex_unlock(&guard_mutex_);
  return trap_.has_value();
}

void Witness::NoteLookups() {
  const std::optional<std::vector<std::string>> paths = missed_.Take();
  if (!paths) return log_.AddGap("Before Linux 5.12, an interpreter's tests of whether a path exists are not seen.");
  for (const std::string& path : *paths) {
    if (const std::optional<WatchedPath> watched = watched_.Match(path)) log_.AddUnlistedAttempt(*watched);
  }
}

std::vector<std::string> Witness::Take() {
  if (!failure_.empty()) log_.AddGap(failure_);
  if (IsConfined())
    log_.AddGap("A confined sandbox gets no IP socket, so the addresses that it wanted are not listed.");
  return log_.Take();
}

}  // namespace baton::guest
