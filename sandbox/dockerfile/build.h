// Building an image from a Dockerfile, with each RUN in a sandbox.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/image/store.h"
#include "sandbox/oci/progress.h"
#include "sandbox/platform.h"

namespace baton::dockerfile {

struct BuildOptions {
  std::filesystem::path context;
  std::filesystem::path file;  // Empty: the context's Dockerfile, or else its Containerfile.
  std::map<std::string, std::string> arguments;
  std::string target;
  bool uses_cache = true;
  std::vector<std::string> allow;  // Network rules for RUN. None: no network.
  int64_t memory_bytes = 0;        // For each RUN.
  oci::Progress progress;
  std::function<void(std::string_view lines)> show_output = [](std::string_view) {};  // What a RUN prints.
};

// An instruction that added a layer.
struct BuiltStep {
  int line = 0;
  std::string instruction;
  bool was_cached = false;
};

struct Built {
  image::FoundImage found;  // It has no name yet.
  std::vector<BuiltStep> steps;
};

// The names of the images that the context's Dockerfile starts from or copies from. Nothing is fetched or run.
absl::StatusOr<std::vector<std::string>> BaseImages(const std::filesystem::path& context);

// Changes with the name, mode or content of any file that a build of the context can see, but not with its time.
absl::StatusOr<std::string> ContextDigest(const std::filesystem::path& context);

// The Dockerfile and the context may be hostile. Errors name the file and line: InvalidArgument for a fault in either,
// Aborted for a command that failed.
absl::StatusOr<Built> Build(const sandbox::Platform& platform, const BuildOptions& options);

}  // namespace baton::dockerfile
