// Checking requests, filling in their defaults, and putting them in the guest's terms. Every error is InvalidArgument.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/sandbox.pb.h"
#include "sandbox/container/cgroups.h"
#include "sandbox/guest/protocol.h"

namespace baton::sandbox {

inline constexpr std::string_view kBaseImage = "baton/base";

absl::Status CheckSandboxId(std::string_view id);

// Checks all but the image and the limits.
absl::Status CheckSpec(const proto::SandboxSpec& spec);
absl::Status CheckCommand(const proto::Command& command);

absl::StatusOr<container::Limits> ResolveLimits(const proto::SandboxLimits& limits);

// The folder of the image `name`, given that of kBaseImage.
absl::StatusOr<std::filesystem::path> ResolveImage(const std::string& name, const std::filesystem::path& base_image);

absl::Duration TimeToLive(const proto::SandboxSpec& spec);
int64_t TimeoutMillis(const proto::Command& command);

guest::Configure ToConfigure(const proto::SandboxSpec& spec);

// `environment` is the sandbox's.
guest::RunScript ToRunScript(const proto::Command& command, const std::vector<std::string>& environment);

// Without the content.
guest::ChangeFile ToChangeFile(const proto::FileChange& change);

}  // namespace baton::sandbox
