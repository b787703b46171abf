// Recording what a sandbox's processes do.
//
// The kernel holds each system call that names a path or an address, and a second thread of the guest looks at it
// before it runs. That takes no privilege and no descriptor of the node, and goes on while no node lives.
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "sandbox/guest/watch/call_trap.h"
#include "sandbox/guest/watch/evidence_log.h"
#include "sandbox/guest/watch/folder_guard.h"
#include "sandbox/guest/watch/missed_lookups.h"
#include "sandbox/guest/watch/watched_paths.h"

namespace baton::guest {

class Witness {
 public:
  // For the guest's main thread, once it has blocked SIGCHLD and before it has a child. The witness is never freed.
  static Witness* Start(const std::vector<std::string>& patterns);

  // The same, for a confined sandbox that needs only what descriptor_paths.h describes.
  static void StartWithoutRecording();

  // For lookups that the trap let pass, since the last call of either: those of a command, and the guest's own.
  void NoteLookups();
  void IgnoreLookups() { missed_.Take(); }

  // For links that the guest has written itself.
  void ExpectNewLinks() { watched_.ExpectNewLinks(); }

  // Once it returns, no call is let through by the earlier guard. False if no call can be held.
  bool SetGuard(FolderGuard guard);

  // Encoded Observations, since the last call.
  std::vector<std::string> Take();

 private:
  Witness(const std::vector<std::string>& patterns, bool records);

  void SetTrap();
  bool StartThread();
  void Serve();

  const bool records_;
  WatchedPaths watched_;
  EvidenceLog log_;
  MissedLookups missed_;
  std::string failure_;  // Why nothing is recorded.

  // Not std::mutex, for the reason that EvidenceLog gives. The main thread makes no system call while it holds this.
  pthread_mutex_t guard_mutex_ = PTHREAD_MUTEX_INITIALIZER;
  FolderGuard guard_;

  // The trap needs the thread's id, and would bind a thread that started after it.
  pid_t thread_ = 0;
  sem_t thread_known_;
  std::optional<CallTrap> trap_;
  sem_t trap_known_;
};

}  // namespace baton::guest
