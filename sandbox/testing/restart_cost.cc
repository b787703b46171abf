// Times pausing a node's sandboxes, replacing the node, and ending them. See docs/sandboxes.md.
#include <functional>
#include <iostream>
#include <string>

#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "sandbox/testing/host_view.h"
#include "sandbox/testing/node_process.h"

namespace baton::sandbox {
namespace {

constexpr int kSandboxes = 300;

void Time(const std::string& name, const std::function<void()>& step) {
  const absl::Time start = MonotonicNow();
  step();
  std::cout << name << ": " << absl::ToInt64Milliseconds(MonotonicNow() - start) << " ms\n";
}

// Prints nothing without the memory controller.
void PrintMemory(const NodeProcess& node) {
  for (const std::string& tree : Lines(node.state() / "cgroups")) {
    for (const char* file : {"memory.current", "memory.usage_in_bytes"}) {
      for (const std::string& bytes : Lines(fs::path(tree) / file)) {
        if (const int64_t mebibytes = std::stoll(bytes) >> 20; mebibytes > 0)
          std::cout << "memory: " << mebibytes << " MiB\n";
      }
    }
  }
}

void Measure(User user) {
  NodeProcess node(user);
  node.Kill();
  Time("restart with no sandbox", [&] { node.Restart(); });
  for (int sandbox = 0; sandbox < kSandboxes; ++sandbox) {
    CHECK_OK(node.Create(std::to_string(sandbox)));
    CHECK_OK(node.Exec(std::to_string(sandbox), "start", Script("echo 1 >file; sleep 1000 &")));
  }
  std::cout << "with " << kSandboxes << " sandboxes, each with a background process:\n";
  node.Kill();
  Time("restart", [&] { node.Restart(); });
  PrintMemory(node);
  Time("pause all", [&] { CHECK_EQ(node.Pause()->paused(), kSandboxes); });
  absl::SleepFor(absl::Seconds(5));
  PrintMemory(node);
  Time("wake one and run a command", [&] { CHECK_OK(node.Exec("0", "wake", Script("true"))); });
  Time("destroy all", [&] { CHECK_OK(node.Claim(1)); });
}

}  // namespace
}  // namespace baton::sandbox

int main(int argc, char** argv) {
  using baton::sandbox::User;
  baton::sandbox::Measure(argc > 1 && argv[1] == std::string("--ordinary-user") ? User::kOrdinary : User::kCurrent);
}
