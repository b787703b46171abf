// The sandbox service's figures, for Prometheus.
#pragma once

#include <grpcpp/support/server_interceptor.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace baton::sandbox {

struct Gauge {
  std::string name;
  std::string help;
  std::map<std::string, double> by_state;  // By the label "state". "": without that label.
};

// In Prometheus's text format.
std::string RenderGauges(const std::vector<Gauge>& gauges);

// Thread-safe.
class Metrics {
 public:
  Metrics();

  // Counts the calls of a server, which must not outlive this.
  std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> NewInterceptors();

  // `method` is as "SandboxNode.Create".
  void CountCall(const std::string& method, absl::StatusCode code, absl::Duration time);

  // The calls of all projects, in Prometheus's text format.
  std::string RenderCalls() const;

 private:
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& calls_;
  prometheus::Family<prometheus::Counter>& refusals_;
  prometheus::Family<prometheus::Histogram>& call_seconds_;
};

}  // namespace baton::sandbox
