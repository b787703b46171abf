// What services, gateways and their clients agree on beyond the .proto files: gRPC metadata, and the form of ids.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace baton::sandbox {

inline constexpr char kKeyMetadata[] = "authorization";
inline constexpr std::string_view kKeyPrefix = "Bearer ";
inline constexpr char kOwnerMetadata[] = "baton-owner";
inline constexpr char kProjectMetadata[] = "baton-project";
// To a gateway: the node that a call of SandboxBlobs is for, or the one to try first for a new sandbox. In the trailers
// of its reply: the node that answered, or that lacks the request's blobs.
inline constexpr char kNodeMetadata[] = "baton-node";
// With Create: the id has never been sent before, so a gateway need not ask its nodes for it.
inline constexpr char kNewIdMetadata[] = "baton-new";
// With List: a gateway leaves out the nodes that do not answer, and names one of them in the trailer kNodeMetadata.
inline constexpr char kPartialMetadata[] = "baton-partial";

inline constexpr char kDefaultProject[] = "default";  // The operator's: that of the keys from flags.

inline constexpr char kNodeNameRule[] = "1 to 63 letters, digits or -_., of which the first is a letter or digit";

inline bool IsNodeName(std::string_view name) {
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && name.size() <= 63 && absl::ascii_isalnum(name[0]) && std::ranges::all_of(name, is_allowed);
}

// A gateway's id of a sandbox or of a machine's memory, which is written "NODE~ID". No node's own id has that sign, and
// it needs no escape in a URL.
struct PlacedId {
  // Without a node if `text` names none.
  static PlacedId Parse(std::string_view text) {
    const size_t sign = text.find('~');
    if (sign == std::string_view::npos || !IsNodeName(text.substr(0, sign))) return {"", std::string(text)};
    return {std::string(text.substr(0, sign)), std::string(text.substr(sign + 1))};
  }

  std::string Text() const { return absl::StrCat(node, "~", id); }

  std::string node;
  std::string id;
};

// Of a request or a result of proto/sandbox.proto.
template <typename Message>
std::set<std::string> BlobsNamedBy(const Message& message) {
  std::set<std::string> ids;
  [[maybe_unused]] const auto add = [&](const auto& files) {
    for (const auto& file : files) {
      if (!file.blob().empty()) ids.insert(file.blob());
    }
  };
  if constexpr (requires { message.spec(); }) add(message.spec().files());
  if constexpr (requires { message.command(); }) add(message.command().files());
  if constexpr (requires { message.changes(); }) add(message.changes());
  return ids;
}

}  // namespace baton::sandbox
