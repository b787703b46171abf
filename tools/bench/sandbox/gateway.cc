#include <grpcpp/channel.h>

#include <algorithm>
#include <ctime>
#include <deque>

#include "sandbox/service/protocol.h"
#include "tools/bench/sandbox/bench_node.h"
#include "tools/bench/sandbox/bench_service.h"
#include "tools/bench/sandbox/sandbox_bench.h"
#include "tools/bench/sandbox/timing.h"

namespace baton {
namespace {

using NodeStub = proto::SandboxNode::Stub;

double ProcessorMilliseconds(pid_t pid) {
  clockid_t clock = 0;
  timespec spent{};
  if (::clock_getcpuclockid(pid, &clock) == 0) ::clock_gettime(clock, &spent);
  return absl::ToDoubleMilliseconds(absl::DurationFromTimespec(spent));
}

// So many sandboxes, which are given to `stubs` in turn.
class Burst {
 public:
  Burst(std::deque<NodeStub>& stubs, const GatewayBenchOptions& options)
      : stubs_(stubs), clients_(options.clients), ids_(options.sandboxes) {}

  // Each returns its milliseconds.
  absl::StatusOr<double> Create() {
    return ForEach([&](NodeStub& stub, std::string& id, size_t index) {
      proto::CreateSandboxRequest request;
      request.mutable_sandbox()->set_id(absl::StrCat("burst-", index));
      grpc::ClientContext context;
      context.AddMetadata(sandbox::kNewIdMetadata, "1");
      proto::CreateSandboxReply reply;
      const absl::Status status = FromGrpc(stub.Create(&context, request, &reply));
      id = reply.id().empty() ? request.sandbox().id() : reply.id();
      return WithContext(status, "cannot create a sandbox");
    });
  }

  absl::StatusOr<double> Exec() {
    return ForEach([](NodeStub& stub, const std::string& id, size_t /*index*/) {
      proto::ExecRequest request;
      request.mutable_sandbox()->set_id(id);
      request.set_call_id("1");
      *request.mutable_command() = ProgramCommand({"/bin/true"});
      return CallDaemon(stub, &NodeStub::Exec, request).status();
    });
  }

  absl::StatusOr<double> Destroy() {
    return ForEach([](NodeStub& stub, const std::string& id, size_t /*index*/) {
      proto::SandboxRef sandbox;
      sandbox.set_id(id);
      return CallDaemon(stub, &NodeStub::Destroy, sandbox).status();
    });
  }

  int MostOnOneNode() const {
    std::map<std::string, int> counts;
    int most = 0;
    for (const std::string& id : ids_) most = std::max(most, ++counts[sandbox::PlacedId::Parse(id).node]);
    return most;
  }

 private:
  absl::StatusOr<double> ForEach(const std::function<absl::Status(NodeStub&, std::string& id, size_t index)>& call) {
    std::atomic<size_t> next = 0;
    const Work one = [&] {
      const size_t index = next++;
      return call(stubs_[index % stubs_.size()], ids_[index], index);
    };
    return Milliseconds([&] { return Repeat(one, static_cast<int>(ids_.size()), clients_); });
  }

  std::deque<NodeStub>& stubs_;
  const int clients_;
  std::vector<std::string> ids_;
};

using Samples = std::map<std::string, std::vector<double>>;

absl::Status MeasureBurst(std::deque<NodeStub>& stubs, const GatewayBenchOptions& options, pid_t gateway,
                          Samples& samples) {
  Burst burst(stubs, options);
  const double before = ProcessorMilliseconds(gateway);
  ASSIGN_OR_RETURN(const double creating, burst.Create());
  const double between = ProcessorMilliseconds(gateway);
  ASSIGN_OR_RETURN(const double executing, burst.Exec());
  samples["exec cost"].push_back((ProcessorMilliseconds(gateway) - between) / options.sandboxes);
  samples["create cost"].push_back((between - before) / options.sandboxes);
  samples["creates"].push_back(1000 * options.sandboxes / creating);
  samples["execs"].push_back(1000 * options.sandboxes / executing);
  samples["balance"].push_back(1.0 * burst.MostOnOneNode() * options.nodes / options.sandboxes);
  RETURN_IF_ERROR(burst.Destroy().status());
  absl::SleepFor(absl::Seconds(1));  // For the kernel to clear up, and the gateway to hear that the nodes are empty.
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> RunGatewayBench(const GatewayBenchOptions& options) {
  std::deque<BenchService> nodes(options.nodes);
  std::vector<std::string> arguments = {"gateway"};
  for (BenchService& node : nodes) {
    RETURN_IF_ERROR(node.StartNode());
    arguments.insert(arguments.end(), {"--node", node.url()});
  }
  BenchService gateway;
  RETURN_IF_ERROR(gateway.Start(arguments));
  std::deque<NodeStub> through;
  std::deque<NodeStub> straight;
  through.emplace_back(Dial(gateway.grpc()));
  for (const BenchService& node : nodes) straight.emplace_back(Dial(node.grpc()));

  Samples ours;
  Samples peer;
  Samples warm_up;
  RETURN_IF_ERROR(MeasureBurst(through, options, gateway.pid(), warm_up));
  for (int round = 0; round < options.rounds; ++round) {
    RETURN_IF_ERROR(MeasureBurst(straight, options, gateway.pid(), peer));
    RETURN_IF_ERROR(MeasureBurst(through, options, gateway.pid(), ours));
  }
  constexpr char kPeer[] = "straight to the nodes";
  return std::vector<BenchRow>{
      {"gateway_burst", "sandboxes/s", Median(ours["creates"]), Median(peer["creates"]), kPeer, true},
      {"gateway_exec", "commands/s", Median(ours["execs"]), Median(peer["execs"]), kPeer, true},
      {"gateway_cpu_per_create", "ms", Median(ours["create cost"])},
      {"gateway_cpu_per_exec", "ms", Median(ours["exec cost"])},
      {"gateway_max_over_mean_load", "ratio", Median(ours["balance"])}};
}

}  // namespace baton
