// Names of images in registries, by Docker's rules.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::oci {

inline constexpr std::string_view kDockerHub = "docker.io";

struct Reference {
  // As Docker shows it: "python:3.12", or "example.com/tools@sha256:..." if it has a digest.
  std::string Familiar() const;

  std::string registry;    // "docker.io", "localhost:5000"
  std::string repository;  // "library/python"
  std::string version;     // A digest if one was given, or else a tag.
};

absl::StatusOr<Reference> ParseReference(std::string_view text);

}  // namespace baton::oci
