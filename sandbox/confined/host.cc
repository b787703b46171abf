#include "sandbox/confined/host.h"

namespace baton::confined {

absl::StatusOr<std::unique_ptr<container::Backend>> OpenHost(const std::filesystem::path&) {
  return absl::UnimplementedError("confined sandboxes need root");
}

}  // namespace baton::confined
