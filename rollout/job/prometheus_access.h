// Who may reach a job's Prometheus metrics.
#pragma once

#include "absl/status/status.h"
#include "base/status.h"
#include "base/tls.h"
#include "proto/job.pb.h"

namespace baton {

// It reads no file, since they need only be where the coordinator runs.
inline absl::Status CheckPrometheus(const proto::Job::Metrics& metrics) {
  if (metrics.prometheus_tls_cert().empty() != metrics.prometheus_tls_key().empty()) {
    return BadInput("metrics.prometheus_tls_cert and metrics.prometheus_tls_key go together; give both");
  }
  const bool is_guarded = !metrics.prometheus_key_file().empty() && !metrics.prometheus_tls_cert().empty();
  if (!metrics.has_prometheus_port() || is_guarded || IsLoopbackHost(metrics.prometheus_host())) {
    return absl::OkStatus();
  }
  return BadInput("other machines can reach metrics.prometheus_host \"", metrics.prometheus_host(),
                  "\", so it needs metrics.prometheus_key_file, prometheus_tls_cert and prometheus_tls_key");
}

}  // namespace baton
