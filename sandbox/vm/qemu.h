// One run of QEMU, in a container of its own. That container's guest keeps the sandbox's lease, and its relay is the
// machine's way out, so a machine that takes QEMU over has what a container's agent has.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sandbox/container_enclosure.h"
#include "sandbox/vm/monitor.h"
#include "sandbox/vm/plan.h"

namespace baton::vm {

using ByteSink = absl::FunctionRef<absl::Status(std::string_view)>;

// Destruction kills it. Not thread-safe, but for `container().StartKilling()`.
class Qemu {
 public:
  // The references must outlive it.
  struct Home {
    container::Backend& backend;
    sandbox::ContainerEnclosure::Ties ties;
    std::filesystem::path folder;  // For its sockets, and the record by which a later node finds it.
    absl::Duration time_to_live;
  };

  enum class Condition { kAlive, kGuestHasEnded, kFailedOnHost };

  static absl::StatusOr<std::unique_ptr<Qemu>> Start(const Home& home, Plan plan, std::span<const UniqueFd> disks,
                                                     bool awaits_memory);
  // NotFound if there is none to adopt. It may have ended.
  static absl::StatusOr<std::unique_ptr<Qemu>> Adopt(const Home& home);

  sandbox::ContainerEnclosure& container() { return *container_; }
  // Invalid if QEMU has ended.
  UniqueFd ConnectToPort() const;
  // The file of its relay's names.
  absl::StatusOr<UniqueFd> OpenNames();

  absl::Status Stop();
  // Whatever it was doing for an earlier node.
  absl::Status Continue();

  // Each leaves the machine stopped, as the first needs it. `feed` gives its argument what SaveMemory gave `take`.
  absl::Status SaveMemory(int64_t max_bytes, ByteSink take);
  absl::Status LoadMemory(absl::FunctionRef<absl::Status(ByteSink)> feed);

  // For a machine that should be running. With `has_booted`, it has ended also if nothing in it holds the port.
  Condition Examine(bool has_booted);

  // Once it has hung up: whether it crashed, as a machine can make it, and was not ended from outside.
  bool HasCrashed();
  // Ends it, and returns the last of what it and the machine's console printed.
  std::string LastWords();

 private:
  Qemu(std::filesystem::path folder, std::unique_ptr<sandbox::ContainerEnclosure> container)
      : folder_(std::move(folder)), container_(std::move(container)) {}

  void ConnectToMonitor();
  absl::StatusOr<UniqueFd> BeginMigration(const std::string& command);
  absl::Status AwaitMigration();
  bool HasHalted();
  const std::optional<guest::Outcome>& AwaitExit();

  const std::filesystem::path folder_;
  std::vector<Pin> layers_;  // So that the next machine maps the same files.
  const std::unique_ptr<sandbox::ContainerEnclosure> container_;
  std::optional<Monitor> monitor_;
  bool is_adopted_ = false;
  std::optional<guest::Outcome> exit_;
};

}  // namespace baton::vm
