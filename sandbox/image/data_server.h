// A node's side of baton-layerd, which serves layers' data on demand.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/subprocess.h"

namespace baton::image {

// The process lives for as long as any mount reads from it, whatever becomes of this object or of the node. One serves
// all the layers of a node. Thread-safe.
class DataServer {
 public:
  // Mounts it on `folder`, which it creates.
  static absl::StatusOr<std::shared_ptr<const DataServer>> Start(const std::string& store,
                                                                 const std::filesystem::path& scratch,
                                                                 const std::filesystem::path& folder);

  DataServer(std::filesystem::path folder, Subprocess process)
      : folder_(std::move(folder)), process_(std::move(process)), handle_(process_.pid()) {}
  ~DataServer();

  // The layer's index must be in the local cache.
  std::filesystem::path DataOf(const std::string& digest) const { return folder_ / digest; }

  bool HasDied() const { return handle_.HasEnded(); }

 private:
  const std::filesystem::path folder_;
  Subprocess process_;
  const ProcessHandle handle_;
};

}  // namespace baton::image
