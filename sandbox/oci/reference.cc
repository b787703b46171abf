#include "sandbox/oci/reference.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "sandbox/image/names.h"

namespace baton::oci {

std::string Reference::Familiar() const {
  return *image::NormalName(absl::StrCat(registry, "/", repository, image::IsId(version) ? "@" : ":", version));
}

absl::StatusOr<Reference> ParseReference(std::string_view text) {
  ASSIGN_OR_RETURN(const std::string normal, image::NormalName(text));
  const size_t at = normal.find('@');
  std::string_view name = std::string_view(normal).substr(0, at);
  Reference reference{.registry = std::string(kDockerHub)};
  if (const size_t mark = name.find_last_of(":/"); mark != name.npos && name[mark] == ':') {
    reference.version = name.substr(mark + 1);
    name = name.substr(0, mark);
  }
  if (at != normal.npos) reference.version = normal.substr(at + 1);
  const std::string_view first = name.substr(0, name.find('/'));
  const bool is_host = first == "localhost" || first.find_first_of(".:") != first.npos ||
                       std::ranges::any_of(first, absl::ascii_isupper);
  if (is_host && first != name && !text.starts_with("docker.io/") && !text.starts_with("index.docker.io/")) {
    reference.registry = first;
    name.remove_prefix(first.size() + 1);
  }
  const bool is_official = reference.registry == kDockerHub && !absl::StrContains(name, '/');
  reference.repository = absl::StrCat(is_official ? "library/" : "", name);
  // Spelled out, it must still be a name.
  RETURN_IF_ERROR(image::NormalName(absl::StrCat(reference.registry, "/", reference.repository)).status());
  return reference;
}

}  // namespace baton::oci
