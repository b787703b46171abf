// RUN
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/sandbox.pb.h"
#include "sandbox/dockerfile/build.h"
#include "sandbox/dockerfile/parser.h"
#include "sandbox/dockerfile/stage_state.h"
#include "sandbox/oci/file_tree.h"
#include "sandbox/oci/streams.h"

namespace baton::dockerfile {

// These reach each RUN without an ARG, and are no part of what its layer is remembered by.
bool IsProxyArgument(const std::string& name);

class RunStep {
 public:
  // `files` are those of `state`.
  static absl::StatusOr<RunStep> Prepare(const Instruction& instruction, const StageState& state, oci::FileTree& files,
                                         const BuildOptions& options);

  // All that its layer depends on, apart from the layers below and the instruction.
  void AddTo(oci::Hasher& hasher) const;

  // Returns the new layer's id. Aborted if the command fails.
  absl::StatusOr<std::string> Run(const sandbox::Platform& platform, const BuildOptions& options);

 private:
  proto::Image image_;
  proto::SandboxSpec spec_;
  std::vector<std::string> argv_;
};

}  // namespace baton::dockerfile
