// Bringing images into the store. docs/images.md lists the sources.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/image/store.h"
#include "sandbox/oci/progress.h"

namespace baton::oci {

struct ImportOptions {
  std::string name;  // Empty: the image's own, if it has one.
  std::string platform = "linux/amd64";
  std::string prefix;                    // Where the files of a folder or a plain tar file go.
  std::vector<std::string> environment;  // NAME=value, added to the image's.
  Progress progress;
  bool fetch_again = false;  // Also layers that were imported before, which mends damaged ones.
};

struct Imported {
  std::string name;  // Empty if it has none.
  image::FoundImage found;
  int reused_layers = 0;
};

// `source` is a file or folder if one exists, "-" for standard input, and otherwise a registry reference.
// InvalidArgument if it is missing or unusable, DataLoss if something does not match its digest.
absl::StatusOr<Imported> Import(image::Store& store, const std::string& source, const ImportOptions& options);

// The same for a reference alone, whatever files there are.
absl::StatusOr<Imported> Pull(image::Store& store, const std::string& reference, const ImportOptions& options);

// Whether a user may give an image this name.
absl::Status CheckImageName(std::string_view name);

}  // namespace baton::oci
