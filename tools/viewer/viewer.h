// The server behind `baton ui`. It only reads the run. docs/viewer.md describes its routes.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/tls.h"
#include "rollout/record/run_folder.h"

namespace baton::viewer {

struct Listening {
  std::string host;
  std::optional<int> port;         // Without one, the first that is free from 8600 on. 0 is any.
  std::optional<TlsIdentity> tls;  // With it, every client needs the key.
};

// Serves until it is destroyed.
class Viewer {
 public:
  // InvalidArgument for a host beyond loopback without TLS.
  static absl::StatusOr<std::unique_ptr<Viewer>> Start(const RunFolder& folder, const Listening& listening);

  virtual ~Viewer() = default;
  virtual int port() const = 0;

  // Admits other users.
  virtual const std::string& key() const = 0;
};

}  // namespace baton::viewer
