#include "tools/worker/notice_signals.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>
#include <utility>

#include "base/status.h"

namespace baton {
namespace {

constinit std::atomic<bool> listening = false;
constinit std::atomic<bool> signalled = false;
sem_t arrival;

// A SIGTERM to all of a job's processes comes twice, since the launcher passes its own on.
void Handle(int signal) {
  const bool repeated = signalled.exchange(true);
  if (!listening || (repeated && signal == SIGINT)) ::_exit(kExitPreempted);
  ::sem_post(&arrival);
}

void InstallHandlers(int /*argc*/, char** /*argv*/, char** /*environment*/) {
  struct sigaction action{};
  action.sa_handler = Handle;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGTERM, SIGINT}) ::sigaction(signal, &action, nullptr);
}

// LibTorch's static initialisers take most of a worker's start-up, and only this section runs before them.
[[gnu::used, gnu::section(".preinit_array")]] auto* install_handlers = &InstallHandlers;

}  // namespace

void OnFirstSignal(std::function<void()> notice) {
  ::sem_init(&arrival, /*pshared=*/0, /*value=*/0);
  std::thread([notice = std::move(notice)] {
    TEMP_FAILURE_RETRY(::sem_wait(&arrival));
    notice();
  }).detach();
  listening = true;
}

bool SignalHasCome() { return signalled; }

}  // namespace baton
