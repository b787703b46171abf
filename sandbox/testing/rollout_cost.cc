// Drives a node as a training run with short shell tasks does, and prints the rate. See docs/sandboxes.md.
#include <atomic>
#include <iostream>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "sandbox/testing/node_process.h"

namespace baton::sandbox {
namespace {

constexpr int kRollouts = 1000;
constexpr int kInFlight = 128;

absl::Status Rollout(const NodeProcess& node, const std::string& id, bool watch) {
  proto::SandboxSpec spec;
  if (watch) {
    for (const char* pattern : {"/tests", "/verifier-*", "/**/.git/objects"}) spec.mutable_watch()->add_paths(pattern);
  }
  spec.mutable_limits()->set_cpus(1);
  *spec.add_files() = TextFile("/workspace/name", "answer\n");
  RETURN_IF_ERROR(node.Create(id, spec));
  RETURN_IF_ERROR(node.Exec(id, "1", Script("cat name")).status());
  ASSIGN_OR_RETURN(const proto::ExecResult result, node.Exec(id, "2", Script("echo 42 >answer")));
  RETURN_IF_ERROR(node.Destroy(id));

  spec.clear_watch();
  spec.mutable_files()->MergeFrom(result.changes());
  proto::Command verify;
  verify.set_script("[ -f answer ] || exit 1\nanswer=$(cat answer)\n[ \"$answer\" = 42 ]");
  verify.set_fresh_shell(true);
  verify.add_read_files("/tmp/reward");
  ASSIGN_OR_RETURN(const proto::ExecResult verdict, node.RunOnce(spec, verify));
  return verdict.exit_code() == 0 ? absl::OkStatus() : absl::InternalError("the verifier failed");
}

void Measure(bool watch) {
  const NodeProcess node(User::kCurrent);
  const absl::Time start = absl::Now();
  std::atomic<int> next = 0;
  std::vector<std::thread> clients(kInFlight);
  for (std::thread& client : clients) {
    client = std::thread([&] {
      for (int rollout = next++; rollout < kRollouts; rollout = next++)
        CHECK_OK(Rollout(node, std::to_string(rollout), watch));
    });
  }
  for (std::thread& client : clients) client.join();
  std::cout << kRollouts << " rollouts, " << kRollouts / absl::ToDoubleSeconds(absl::Now() - start) << " a second\n";
}

}  // namespace
}  // namespace baton::sandbox

int main(int argc, char** argv) { baton::sandbox::Measure(argc > 1 && std::string_view(argv[1]) == "--watch"); }
