// The sandbox service's figures, for Prometheus.
#pragma once

#include <grpcpp/support/server_interceptor.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "sandbox/service/owners.h"

namespace baton::sandbox {

// Thread-safe.
class Metrics {
 public:
  Metrics();

  // Counts the calls of a server, which must not outlive this.
  std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> NewInterceptors();

  // `method` is as "SandboxNode.Create".
  void CountCall(const std::string& method, absl::StatusCode code, absl::Duration time);

  // In Prometheus's text format.
  std::string Render(const Owners::Census& census) const;

 private:
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& calls_;
  prometheus::Family<prometheus::Counter>& refusals_;
  prometheus::Family<prometheus::Histogram>& call_seconds_;
};

}  // namespace baton::sandbox
