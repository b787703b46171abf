// A Dockerfile's stages, checked before anything is fetched or run.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/dockerfile/expansion.h"
#include "sandbox/dockerfile/parser.h"

namespace baton::dockerfile {

struct Stage {
  std::string name;  // In lower case; may be empty.
  std::string base;  // Expanded.
  std::string platform;
  std::vector<Instruction> instructions;  // FROM first.
  bool is_needed = false;
};

struct Plan {
  Variables arguments;        // Those before the first FROM, and Docker's own.
  std::vector<Stage> stages;  // The target is the last.
};

// `given` are the --build-arg values. An empty `target` is the last stage. "line N: " starts each error that has one.
absl::StatusOr<Plan> MakePlan(const std::vector<Instruction>& instructions, const Variables& given,
                              const std::string& target);

// Among the stages before `user`. `by_number` also takes "0".
std::optional<size_t> FindStage(const Plan& plan, size_t user, const std::string& name, bool by_number);

// The fields of a RUN's --mount, with Docker's aliases resolved.
Variables MountFields(const std::string& value);

// Applies an ARG to `arguments`, with defaults expanded in `scope`. One without a value takes that of `outer`.
absl::Status DeclareArguments(const Instruction& instruction, const Variables& given, const Variables& outer,
                              Variables scope, Variables& arguments);

}  // namespace baton::dockerfile
