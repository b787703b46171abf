#include <grpcpp/channel.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "base/layout.h"
#include "proto/sandbox_session.grpc.pb.h"
#include "tools/bench/sandbox/bench_node.h"
#include "tools/bench/sandbox/bench_service.h"
#include "tools/bench/sandbox/peers.h"
#include "tools/bench/sandbox/sandbox_bench.h"
#include "tools/bench/sandbox/timing.h"
#include "tools/sandbox/installation.h"

namespace baton {
namespace {

constexpr char kPython[] = "print(sum(range(100)))";

absl::StatusOr<fs::path> InstallPeers() {
  ASSIGN_OR_RETURN(const fs::path checkout, CheckoutFolder());
  ASSIGN_OR_RETURN(const CapturedOutput installed, RunAndCapture({.argv = {checkout / "tools/setup/runtimes.sh"}}));
  if (installed.exit_code != 0) return absl::InternalError("cannot install crun and runc");
  fs::path folder = absl::StripAsciiWhitespace(installed.output);
  ::setenv("LD_LIBRARY_PATH", (folder / "usr/lib/x86_64-linux-gnu").c_str(), 1);
  return folder;
}

// `baton sandbox serve`, which FnCall is a part of.
class FnCallService {
 public:
  absl::Status Start() { return service_.StartNode(); }
  void Connect() { stub_.emplace(Dial(service_.grpc())); }

  absl::Status Call() {
    proto::FnCallRequest request;
    request.set_language("python");
    request.set_code(kPython);
    ASSIGN_OR_RETURN(const proto::FnCallReply reply, CallDaemon(*stub_, &proto::FnCall::Stub::Call, request));
    return reply.run().output() == "4950\n" ? absl::OkStatus()
                                            : absl::InternalError("a FnCall failed: " + reply.run().errors());
  }

 private:
  BenchService service_;
  std::optional<proto::FnCall::Stub> stub_;
};

// Each contender has three turns of `times`, with a client for each core and one more.
absl::StatusOr<std::map<std::string, double>> RatesPerSecond(const std::map<std::string, Work>& contenders, int times) {
  const int threads = static_cast<int>(std::thread::hardware_concurrency()) + 1;
  std::map<std::string, Work> bursts;
  for (const auto& [name, work] : contenders) bursts[name] = [&] { return Repeat(work, times, threads); };
  ASSIGN_OR_RETURN(auto rates, MedianMilliseconds(bursts, 3, absl::Milliseconds(200)));
  for (auto& [name, rate] : rates) rate = 1000 * times / rate;
  return rates;
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> RunSandboxBench(int rounds) {
  if (::geteuid() != 0) return BadInput("crun and runc need root for equal limits, so this benchmark does");
  ASSIGN_OR_RETURN(const fs::path peers, InstallPeers());
  const fs::path image = sandbox::InstalledPlatform().base_image;
  ASSIGN_OR_RETURN(const std::unique_ptr<BenchNode> node, BenchNode::Start());
  FnCallService service;
  RETURN_IF_ERROR(service.Start());
  ASSIGN_OR_RETURN(Floor floor, Floor::Start(peers / "baton-floor", image));
  RETURN_IF_ERROR(PrepareForRuntimes());
  OciRuntime crun(peers / "crun", image);
  OciRuntime runc(peers / "runc", image);
  service.Connect();
  RETURN_IF_ERROR(node->Create("live"));

  const std::vector<std::string> argv = {"/bin/true"};
  const std::map<std::string, Work> repeatable = {
      {"once", [&] { return node->RunOnce(ProgramCommand(argv)); }},
      {"crun", [&] { return crun.RunOnce(argv); }},
      {"runc", [&] { return runc.RunOnce(argv); }},
      {"fncall", [&] { return service.Call(); }},
      {"python", [&] { return node->RunOnce(ProgramCommand({"python3", "-c", kPython})); }}};
  std::map<std::string, Work> all = {{"kept", [&] { return node->RunInKeptSandbox(ProgramCommand(argv)); }},
                                     {"floor", [&] { return floor.RunTrue(); }},
                                     {"exec", [&] { return node->Exec("live", ProgramCommand(argv)).status(); }},
                                     {"shell", [&] { return node->Exec("live", ScriptCommand(argv[0])).status(); }},
                                     {"crun exec", [&] { return crun.Exec(argv); }}};
  all.insert(repeatable.begin(), repeatable.end());
  ASSIGN_OR_RETURN(auto time, MedianMilliseconds(all, rounds, absl::Milliseconds(20)));
  ASSIGN_OR_RETURN(auto rate, RatesPerSecond(repeatable, 2 * rounds));
  return std::vector<BenchRow>{
      {"lifecycle_crun", "ms", time["once"], time["crun"], "crun run"},
      {"lifecycle_runc", "ms", time["once"], time["runc"], "runc run"},
      {"lifecycle_floor", "ms", time["once"], time["floor"], "the bare system calls"},
      {"lifecycle_kept", "ms", time["kept"], time["crun"], "crun run"},
      {"rate_crun", "sandboxes/s", rate["once"], rate["crun"], "crun run", true},
      {"rate_runc", "sandboxes/s", rate["once"], rate["runc"], "runc run", true},
      {"exec_crun", "ms", time["exec"], time["crun exec"], "crun exec"},
      {"exec_shell", "ms", time["shell"], time["crun exec"], "crun exec"},
      {"fncall", "ms", time["fncall"], time["python"], "Python in a new sandbox of ours"},
      {"fncall_rate", "calls/s", rate["fncall"], rate["python"], "Python in a new sandbox of ours", true}};
}

}  // namespace baton
