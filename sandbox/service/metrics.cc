#include "sandbox/service/metrics.h"

#include <google/protobuf/descriptor.h>
#include <prometheus/gauge.h>
#include <prometheus/text_serializer.h>

#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/clock.h"

namespace baton::sandbox {
namespace {

namespace hooks = grpc::experimental;

// A caller chooses the path, so only those of real methods become labels.
std::string MethodLabel(const char* path) {
  const std::string name = absl::StrReplaceAll(absl::StripPrefix(path == nullptr ? "" : path, "/"), {{"/", "."}});
  if (google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(name) == nullptr) return "unknown";
  return std::string(absl::StripPrefix(name, "baton.proto."));
}

class CallTimer final : public hooks::Interceptor {
 public:
  CallTimer(Metrics& metrics, std::string method) : metrics_(metrics), method_(std::move(method)) {}
  ~CallTimer() override { Count(absl::StatusCode::kCancelled); }

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(hooks::InterceptionHookPoints::PRE_SEND_STATUS)) {
      Count(static_cast<absl::StatusCode>(batch->GetSendStatus().error_code()));
    }
    batch->Proceed();
  }

 private:
  void Count(absl::StatusCode code) {
    if (!std::exchange(counted_, true)) metrics_.CountCall(method_, code, MonotonicNow() - start_);
  }

  Metrics& metrics_;
  const std::string method_;
  const absl::Time start_ = MonotonicNow();
  bool counted_ = false;
};

class CallTimers final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit CallTimers(Metrics& metrics) : metrics_(metrics) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    return new CallTimer(metrics_, MethodLabel(call->method()));
  }

 private:
  Metrics& metrics_;
};

}  // namespace

Metrics::Metrics()
    : calls_(
          prometheus::BuildCounter().Name("baton_calls_total").Help("gRPC calls that have ended").Register(registry_)),
      refusals_(prometheus::BuildCounter().Name("baton_refusals_total").Help("Refused gRPC calls").Register(registry_)),
      call_seconds_(prometheus::BuildHistogram()
                        .Name("baton_call_seconds")
                        .Help("How long gRPC calls took")
                        .Register(registry_)) {
  for (const char* reason : {"key", "capacity", "request"}) refusals_.Add({{"reason", reason}});
}

std::unique_ptr<hooks::ServerInterceptorFactoryInterface> Metrics::NewInterceptors() {
  return std::make_unique<CallTimers>(*this);
}

void Metrics::CountCall(const std::string& method, absl::StatusCode code, absl::Duration time) {
  calls_.Add({{"method", method}, {"code", absl::StatusCodeToString(code)}}).Increment();
  const prometheus::Histogram::BucketBoundaries buckets = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                                           0.5,   1,      2.5,   5,    10,    30,   60,  300};
  call_seconds_.Add({{"method", method}}, buckets).Observe(absl::ToDoubleSeconds(time));
  const bool is_about_files = method.starts_with("SandboxFiles.");  // There, it is the sandbox's disk that is full.
  const char* reason = code == absl::StatusCode::kUnauthenticated                        ? "key"
                       : code == absl::StatusCode::kResourceExhausted && !is_about_files ? "capacity"
                       : code == absl::StatusCode::kInvalidArgument                      ? "request"
                                                                                         : nullptr;
  if (reason != nullptr) refusals_.Add({{"reason", reason}}).Increment();
}

std::string Metrics::RenderCalls() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

std::string RenderGauges(const std::vector<Gauge>& gauges) {
  prometheus::Registry present;
  for (const Gauge& gauge : gauges) {
    auto& family = prometheus::BuildGauge().Name(gauge.name).Help(gauge.help).Register(present);
    for (const auto& [state, value] : gauge.by_state) {
      family.Add(state.empty() ? prometheus::Labels() : prometheus::Labels{{"state", state}}).Set(value);
    }
  }
  return prometheus::TextSerializer().Serialize(present.Collect());
}

}  // namespace baton::sandbox
