// Tests that run against a real node, once for each kind of user.
#pragma once

#include <unistd.h>

#include <string>
#include <vector>

#include "base/testing.h"
#include "sandbox/testing/host_view.h"
#include "sandbox/testing/node_process.h"

namespace baton::sandbox {

class NodeFixture : public ::testing::TestWithParam<User> {
 protected:
  // Creates the sandbox that Run uses, and confirms its isolation before any test does damage in it.
  void Start(const proto::SandboxSpec& spec = {}) {
    ASSERT_OK(node_.Create("box", spec));
    proto::Command probe;
    probe.set_script("echo $HOSTNAME $(</proc/1/comm); findmnt -no FSTYPE /");
    probe.set_fresh_shell(true);
    ASSERT_OK_AND_ASSIGN(const proto::ExecResult result, node_.Exec("box", "probe", probe));
    ASSERT_EQ(result.output(), "sandbox baton-guest\noverlay\n");
  }

  proto::ExecResult Run(const proto::Command& command, const std::string& id = "box") {
    const absl::StatusOr<proto::ExecResult> result = node_.Exec(id, std::to_string(++calls_), command);
    EXPECT_OK(result) << command.script();
    return result.value_or(proto::ExecResult());
  }

  proto::ExecResult Run(const std::string& script) { return Run(Script(script)); }
  std::string Output(const std::string& script) { return Run(script).output(); }

  // A command that never ends, and that the host can see.
  std::string Sleep() const { return "sleep " + seconds_; }
  bool IsSleeping() const { return !ProcessesWith("cmdline", std::string("sleep") + '\0' + seconds_ + '\0').empty(); }

  // Those of sandboxes with an id, which map their leases.
  std::vector<pid_t> Guests() const { return ProcessesWith("maps", node_.state().string()); }

  // The node's folders in each hierarchy, as its state folder lists them.
  std::vector<std::string> Cgroups() const { return Lines(node_.state() / "cgroups"); }

  void ExpectNothingLeft(const std::vector<std::string>& cgroups) {
    EXPECT_TRUE(Eventually([&] { return !IsSleeping() && Guests().empty(); }));
    for (const std::string& cgroup : cgroups) EXPECT_FALSE(fs::exists(cgroup)) << cgroup;
  }

  void ShutDownAndExpectNothingLeft() {
    const std::vector<std::string> cgroups = Cgroups();
    ASSERT_OK(node_.Claim(100, {}, /*shut_down=*/true));
    EXPECT_EQ(node_.process().Wait(), 0);
    ExpectNothingLeft(cgroups);
    for (const auto& entry : fs::directory_iterator(node_.state())) ADD_FAILURE() << entry << " is left";
  }

  NodeProcess node_{GetParam()};
  const std::string seconds_ = std::to_string(1'000'000 + node_.process().pid());
  int calls_ = 0;
};

inline std::vector<User> AllUsers() {
  if (::geteuid() == 0) return {User::kCurrent, User::kOrdinary};
  return {User::kCurrent};
}

inline std::string UserName(const ::testing::TestParamInfo<User>& info) {
  return info.param == User::kCurrent && ::geteuid() == 0 ? "Root" : "OrdinaryUser";
}

}  // namespace baton::sandbox

#define INSTANTIATE_FOR_ALL_USERS(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(::baton::sandbox::AllUsers()), ::baton::sandbox::UserName)
