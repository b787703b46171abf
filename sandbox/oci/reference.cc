#include "sandbox/oci/reference.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "sandbox/oci/file_tree.h"
#include "sandbox/oci/streams.h"

namespace baton::oci {
namespace {

bool HasOnlyAlnumOr(std::string_view text, std::string_view others) {
  return std::ranges::all_of(text, [&](char c) { return absl::ascii_isalnum(c) || absl::StrContains(others, c); });
}

bool HasCapital(std::string_view text) { return std::ranges::any_of(text, absl::ascii_isupper); }

bool IsRegistryHost(std::string_view host) {
  if (const size_t colon = host.rfind(':'); colon != host.npos && !host.ends_with(']')) {
    const std::string_view port = host.substr(colon + 1);
    if (port.empty() || !std::ranges::all_of(port, absl::ascii_isdigit)) return false;
    host = host.substr(0, colon);
  }
  if (absl::ConsumePrefix(&host, "[")) return absl::ConsumeSuffix(&host, "]") && HasOnlyAlnumOr(host, ":");
  return absl::c_all_of(absl::StrSplit(host, '.'), [](std::string_view label) {
    return !label.empty() && HasOnlyAlnumOr(label, "-") && label.front() != '-' && label.back() != '-';
  });
}

// Letters and digits, joined by ".", "_", "__" or any number of "-".
bool IsRepositoryPart(std::string_view part) {
  if (part.empty() || !absl::ascii_isalnum(part.front()) || !absl::ascii_isalnum(part.back())) return false;
  const auto joints = absl::StrSplit(part, absl::ByAnyChar("abcdefghijklmnopqrstuvwxyz0123456789"));
  return absl::c_all_of(joints, [](std::string_view joint) {
    return joint == "." || joint == "_" || joint == "__" || joint.find_first_not_of('-') == joint.npos;
  });
}

}  // namespace

std::string Reference::Familiar() const {
  std::string name = registry == kDockerHub ? repository : absl::StrCat(registry, "/", repository);
  if (name.starts_with("library/") && std::ranges::count(name, '/') == 1) name = SplitPath(name).second;
  return absl::StrCat(name, IsDigest(version) ? "@" : ":", version);
}

absl::StatusOr<Reference> ParseReference(std::string_view text) {
  const auto bad = [&](std::string_view cause) {
    return BadInput("\"", text.substr(0, 300), "\" is not an image reference: ", cause);
  };
  Reference reference{.registry = std::string(kDockerHub), .version = "latest"};
  const size_t at = text.find('@');
  std::string_view name = text.substr(0, at);
  if (const size_t mark = name.find_last_of(":/"); mark != name.npos && name[mark] == ':') {
    const std::string_view tag = name.substr(mark + 1);
    if (tag.empty() || tag.size() > 128 || !HasOnlyAlnumOr(tag, "_.-") || tag[0] == '.' || tag[0] == '-')
      return bad("a tag has 1 to 128 letters, digits or _.-");
    reference.version = tag;
    name = name.substr(0, mark);
  }
  if (at != text.npos) {
    reference.version = text.substr(at + 1);
    if (!IsDigest(reference.version)) return bad("a digest is sha256: and 64 hex digits");
  }
  if (name == "sha256" || IsDigest(absl::StrCat("sha256:", name))) return bad("it is an id");
  if (const size_t slash = name.find('/'); slash != name.npos) {
    const std::string_view host = name.substr(0, slash);
    if (host == "localhost" || host.find_first_of(".:") != host.npos || HasCapital(host)) {
      if (!IsRegistryHost(host)) return bad("it does not start with a host");
      if (host != "index.docker.io") reference.registry = host;
      name.remove_prefix(slash + 1);
    }
  }
  if (HasCapital(name)) return bad("a repository's name is in lower case");
  if (name.size() > 255 || !absl::c_all_of(absl::StrSplit(name, '/'), IsRepositoryPart))
    return bad("a repository's name has up to 255 letters and digits, joined by one of ._-/");
  const bool is_official = reference.registry == kDockerHub && !absl::StrContains(name, '/');
  reference.repository = absl::StrCat(is_official ? "library/" : "", name);
  return reference;
}

}  // namespace baton::oci
