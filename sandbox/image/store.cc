#include "sandbox/image/store.h"

#include "sandbox/image/mounts.h"

namespace baton::image {

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::string&) { return nullptr; }
std::string Store::DefaultLocation() { return ""; }
std::unique_ptr<Mounts> Mounts::Create(Store&, bool) { return nullptr; }

}  // namespace baton::image
