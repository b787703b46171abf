// Ids and names of layers and images.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::image {

// 64 lower-case hex digits.
bool IsDigest(std::string_view text);

bool IsId(std::string_view text);
std::string IdOf(std::string_view digest);
// InvalidArgument unless it is an id.
absl::StatusOr<std::string> DigestOf(std::string_view id);

// The one spelling of a name: "docker.io/library/python" gives "python:latest".
absl::StatusOr<std::string> NormalName(std::string_view name);

// Differs from that of every other call, on any machine. Letters and digits.
std::string UniqueWord();

}  // namespace baton::image
