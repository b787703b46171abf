// Pausing, with the cgroup freezer as root and with signals as an ordinary user.
#include <csignal>
#include <thread>

#include "absl/time/clock.h"
#include "sandbox/testing/fixture.h"

namespace baton::sandbox {
namespace {

using enum absl::StatusCode;

class PauseTest : public NodeFixture {
 protected:
  // Counts in a file for as long as it runs.
  static constexpr char kTick[] = "while :; do echo >>/workspace/ticks; sleep 0.005; done";

  // As seen from outside, which wakes nothing.
  uintmax_t Ticks() {
    const pid_t shell = ChildrenOf(Guests().at(0)).at(0);
    std::error_code missing;
    const uintmax_t size = fs::file_size(absl::StrCat("/proc/", shell, "/root/workspace/ticks"), missing);
    return missing ? 0 : size;
  }
};
INSTANTIATE_FOR_ALL_USERS(PauseTest);

TEST_P(PauseTest, FreezesUntilTheNextExec) {
  Start();
  Run(absl::StrCat("(", kTick, ") & until [[ -s ticks ]]; do :; done"));
  ASSERT_OK_AND_ASSIGN(const proto::PauseReply reply, node_.Pause({"box", "unknown"}));
  EXPECT_EQ(reply.paused(), 1);
  const uintmax_t frozen = Ticks();
  ASSERT_OK(node_.Create("box"));
  ASSERT_OK(node_.Claim(1, {"box"}));
  absl::SleepFor(absl::Milliseconds(150));
  EXPECT_EQ(Ticks(), frozen);
  Run("true");
  EXPECT_TRUE(Eventually([&] { return Ticks() > frozen; }));
  ASSERT_OK(node_.Pause());
  EXPECT_OK(node_.Destroy("box"));
  EXPECT_THAT(Guests(), ::testing::IsEmpty());
}

TEST_P(PauseTest, PausedTimeIsFreeEvenAcrossARestart) {
  Start();
  Run("true");
  const proto::Command command = Script(kTick, 0.6);
  const absl::Time start = absl::Now();
  std::thread caller([&] { node_.Exec("box", "a", command).IgnoreError(); });
  EXPECT_TRUE(Eventually([&] { return Ticks() > 0; }));
  node_.Arm("node-pause");
  EXPECT_THAT(node_.Pause(), StatusIs(kUnavailable));
  const absl::Duration ran_at_most = absl::Now() - start;
  caller.join();
  node_.Kill();
  node_.Restart();
  const uintmax_t frozen = Ticks();
  absl::SleepFor(absl::Milliseconds(700));
  EXPECT_EQ(Ticks(), frozen);

  const absl::Time woken = absl::Now();
  ASSERT_OK_AND_ASSIGN(const proto::ExecResult result, node_.Exec("box", "a", command));
  const absl::Duration ran_after = absl::Now() - woken;
  EXPECT_TRUE(result.timed_out());
  EXPECT_GE(ran_at_most + ran_after, absl::Seconds(0.6));
  EXPECT_GE(ran_at_most + ran_after, absl::Seconds(result.seconds()));
}

TEST_P(PauseTest, ExpiresEvenWithAFrozenCall) {
  proto::SandboxSpec spec;
  spec.set_ttl_seconds(0.6);
  Start(spec);
  std::thread caller([&] { EXPECT_THAT(node_.Exec("box", "a", Script(Sleep())), StatusIs(kNotFound)); });
  EXPECT_TRUE(Eventually([&] { return IsSleeping(); }));
  EXPECT_OK(node_.Pause());
  caller.join();
  ExpectNothingLeft({});
  EXPECT_TRUE(Eventually([&] { return !fs::exists(node_.state() / "0.journal"); }));
  for (const std::string& cgroup : Cgroups()) EXPECT_FALSE(fs::exists(cgroup + "/0")) << cgroup;
}

TEST_P(PauseTest, NeverDisturbsACommand) {
  Start();
  for (int round = 0; round < 30; ++round) {
    // The shell is replaced each time, so pauses also meet its start.
    const proto::Command command = Script("echo >>count; wc -l <count; exit 3");
    const std::string id = absl::StrCat("round", round);
    std::thread caller([&] { EXPECT_OK(node_.Exec("box", id, command)); });
    absl::SleepFor(absl::Microseconds(300 * round));
    EXPECT_OK(node_.Pause());
    const proto::ExecResult result = node_.Exec("box", id, command).value_or(proto::ExecResult());
    caller.join();
    EXPECT_EQ(result.output(), absl::StrCat(round + 1, "\n"));
    EXPECT_EQ(result.exit_code(), 3);
  }
}

}  // namespace
}  // namespace baton::sandbox
