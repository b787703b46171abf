#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sandbox/image/store.h"

namespace baton::oci {

struct CachedLayer {
  std::string id;
  bool was_cached = false;
};

// The layer that is remembered as "cache/KIND/DIGEST". If there is none, or with `refresh`, `make` adds it.
absl::StatusOr<CachedLayer> FindOrMakeLayer(image::Store& store, std::string_view kind, std::string_view digest,
                                            bool refresh, absl::FunctionRef<absl::StatusOr<std::string>()> make);

}  // namespace baton::oci
