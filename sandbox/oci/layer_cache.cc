#include "sandbox/oci/layer_cache.h"

#include "absl/strings/str_replace.h"
#include "base/status.h"

namespace baton::oci {

absl::StatusOr<CachedLayer> FindOrMakeLayer(image::Store& store, std::string_view kind, std::string_view digest,
                                            bool refresh, absl::FunctionRef<absl::StatusOr<std::string>()> make) {
  const std::string name = absl::StrCat("cache/", kind, "/", absl::StrReplaceAll(digest, {{":", "-"}}));
  if (!refresh) {
    const absl::StatusOr<image::FoundImage> found = store.Find(name);
    if (found.ok() && found->image.layers_size() == 1) return CachedLayer{found->image.layers(0), true};
    if (!absl::IsNotFound(found.status()) && !absl::IsDataLoss(found.status())) RETURN_IF_ERROR(found.status());
  }
  proto::Image holder;
  ASSIGN_OR_RETURN(*holder.add_layers(), make());
  ASSIGN_OR_RETURN(const std::string id, store.AddImage(holder));
  RETURN_IF_ERROR(store.Tag(name, id));
  return CachedLayer{holder.layers(0), false};
}

}  // namespace baton::oci
