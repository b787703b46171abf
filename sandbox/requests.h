// Checking requests, filling in their defaults, and putting them in the guest's terms. Every error is InvalidArgument.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/image.pb.h"
#include "proto/sandbox.pb.h"
#include "sandbox/backend_names.h"
#include "sandbox/container/backend.h"
#include "sandbox/guest/protocol.h"

namespace baton::sandbox {

absl::Status CheckSandboxId(std::string_view id);

absl::Status CheckCommand(const proto::Command& command);

absl::Status CheckNetwork(const proto::Network& network);
absl::Status CheckLifetime(double seconds);

inline bool IsMachine(const proto::SandboxSpec& spec) { return IsMachineBackend(spec.backend()); }

// `spec` with what a machine's memory has fixed, and without `memory`.
proto::SandboxSpec AsForkOf(const proto::SandboxSpec& original, proto::SandboxSpec spec);

// As proto::SandboxInfo has it: without files and shell, and with the limits that apply.
absl::StatusOr<proto::SandboxSpec> ResolveSpec(const proto::SandboxSpec& spec);

// Without layers and freezer. `resolved` comes from ResolveSpec.
container::Blueprint ToBlueprint(const proto::SandboxSpec& resolved);

absl::Duration TimeToLive(const proto::SandboxSpec& spec);
int64_t TimeoutMillis(const proto::Command& command);

guest::Configure ToConfigure(const proto::SandboxSpec& spec, const proto::Image& root);

// `environment` is the sandbox's.
guest::RunScript ToRunScript(const proto::Command& command, const std::vector<std::string>& environment);

// Without the content.
guest::ChangeFile ToChangeFile(const proto::FileChange& change);

}  // namespace baton::sandbox
