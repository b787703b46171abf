// What starts sandboxes on this machine.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/container/cgroups.h"
#include "sandbox/container/container.h"

namespace baton::container {

// Something that this machine or user cannot enforce.
struct Shortcoming {
  std::string limit;    // Such as "memory", "pids" or "cpu".
  std::string problem;  // Sentences for the user.
  std::string remedy;
};

struct Blueprint {
  std::vector<std::filesystem::path>
      layers;  // Folders, bottom first, with an overlay's whiteouts. No two are the same.
  Limits limits;
  bool with_freezer = false;  // Granted where the machine has one.
  bool with_network = false;
  bool merge_pages = false;
  bool with_kvm = false;  // For QEMU: /dev has kvm, if the machine does, and little else.

  auto operator<=>(const Blueprint&) const = default;
};

// Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  // The guest then waits for guest::Configure. InvalidArgument for what the backend cannot offer.
  virtual absl::StatusOr<std::unique_ptr<Container>> Start(const Blueprint& blueprint) = 0;

  // Takes over from a dead process, without waiting for the guest, which must have listened on `socket`. Unless it has
  // ended, it has been sent guest::Attach, and the layer comes with its answer. `identity` is the Container's.
  virtual absl::StatusOr<std::unique_ptr<Container>> Adopt(const ControllerFolders& cgroups,
                                                           const std::string& identity,
                                                           const std::filesystem::path& socket) = 0;

  // Frees what dead processes left and nothing has adopted.
  virtual void RemoveUnadopted() = 0;

  virtual std::vector<Shortcoming> Shortcomings() const = 0;
};

}  // namespace baton::container
