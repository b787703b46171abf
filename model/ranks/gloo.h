// Collectives on the CPU, by c10d's Gloo backend. It neither encrypts nor checks who connects.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "model/ranks/collectives.h"

namespace gloo::transport {
class Device;
}  // namespace gloo::transport

namespace baton {

class GlooListener {
 public:
  // `host` is a name or an address of this machine. BadInput if it is not.
  static absl::StatusOr<GlooListener> Listen(const std::string& host);

  // Every rank calls it with the same new file, in which they leave their addresses. It fails after `timeout`, and so
  // does a call of the result. Unavailable if a rank could not be reached; any other error is the file's.
  absl::StatusOr<std::unique_ptr<Collectives>> Connect(const std::filesystem::path& addresses, int rank, int size,
                                                       absl::Duration timeout) const;

 private:
  GlooListener() = default;

  std::shared_ptr<gloo::transport::Device> device_;
};

}  // namespace baton
