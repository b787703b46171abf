// Tests that run against a real node, once for each kind of user.
#pragma once

#include <unistd.h>

#include <string>
#include <vector>

#include "base/testing.h"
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

  NodeProcess node_{GetParam()};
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
