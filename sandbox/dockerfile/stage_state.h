// What a stage has come to so far, and the instructions that change no file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/image.pb.h"
#include "sandbox/dockerfile/expansion.h"
#include "sandbox/dockerfile/parser.h"

namespace baton::dockerfile {

struct StageState {
  static StageState From(proto::Image image);

  proto::Image ToImage() const;
  // What words are expanded in.
  Variables Scope() const;
  absl::StatusOr<std::string> Expand(std::string_view word, const Instruction& instruction) const;
  // Absolute, from the working folder. It keeps its "..", which a link before it gives another meaning.
  std::string FromFolder(std::string_view path) const;
  // Of RUN, CMD or ENTRYPOINT, with `script` for the shell form.
  std::vector<std::string> Argv(const Instruction& instruction, const std::string& script) const;

  absl::Status SetEnvironment(const Instruction& instruction);
  void SetCommand(const Instruction& instruction);

  proto::Image image;     // Without its environment.
  Variables environment;  // In PATH, "$PATH" stands for the path of the layers below.
  Variables arguments;
  std::vector<std::string> shell = {"/bin/sh", "-c"};
  bool has_own_command = false;
};

}  // namespace baton::dockerfile
