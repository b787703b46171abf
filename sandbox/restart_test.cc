// Killing the node, and what the next one makes of its sandboxes.
#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include "absl/time/clock.h"
#include "proto/node_state.pb.h"
#include "sandbox/testing/fixture.h"

namespace baton::sandbox {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using enum absl::StatusCode;

class RestartTest : public NodeFixture {
 protected:
  void KillWithSpawner() {
    const std::vector<pid_t> spawners = ChildrenOf(node_.process().pid());
    node_.process().Signal(SIGSTOP);  // So that it reaps nothing, and the pids stay its children's.
    for (const pid_t spawner : spawners) ::kill(spawner, SIGKILL);
    node_.Kill();
  }

  void Replace() {
    node_.Kill();
    node_.Restart();
  }

  // Has the node die at `fault_point` during `call`.
  template <typename Call>
  void DieAt(const std::string& fault_point, Call call) {
    node_.Arm(fault_point);
    ASSERT_THAT(call(), StatusIs(kUnavailable));
    ASSERT_EQ(node_.process().Wait(), 128 + SIGKILL);
  }

  bool EnforcesMemory() { return node_.Claim(1, {"box"})->unenforced().empty(); }

  void EditNodeState(const std::function<void(proto::NodeState&)>& edit) {
    const fs::path file = node_.state() / "node";
    proto::NodeState state;
    ASSERT_TRUE(state.ParseFromString(*ReadFile(file)));
    edit(state);
    ASSERT_OK(WriteFileAtomically(file, state.SerializeAsString()));
  }
};
INSTANTIATE_FOR_ALL_USERS(RestartTest);

std::vector<std::string> Paths(const proto::ExecResult& result) {
  std::vector<std::string> paths;
  for (const proto::FileChange& change : result.changes()) paths.push_back(change.path());
  return paths;
}

TEST_P(RestartTest, AdoptsProcessesShellBaselineLimitsAndCallIds) {
  proto::SandboxSpec spec;
  spec.mutable_limits()->set_disk_bytes(1 << 20);
  (*spec.mutable_environment())["GIVEN"] = "yes";
  Start(spec);
  const proto::Command first =
      Script("mkdir -p $(printf 'd/%.0s' {1..99}); echo 1 >old; touch doomed; A=1; " + Sleep() + " &");
  ASSERT_OK(node_.Exec("box", "first", first));
  // Enough output for the journal to be written anew.
  const proto::Command last = Script("echo $RANDOM >last; head -c 400000 /dev/urandom");
  ASSERT_OK_AND_ASSIGN(const proto::ExecResult before, node_.Exec("box", "last", last));
  KillWithSpawner();
  node_.Restart();

  ASSERT_OK_AND_ASSIGN(const proto::ExecResult after, node_.Exec("box", "last", last));
  EXPECT_TRUE(after.SerializeAsString() == before.SerializeAsString());
  EXPECT_THAT(node_.Exec("box", "last", Script("other")), IsBadInput("another command"));
  EXPECT_THAT(node_.Exec("box", "first", first), StatusIs(kAlreadyExists));
  const proto::ExecResult next = Run("rm doomed; echo $A >new; cat new; chmod 0 new; jobs -r | wc -l");
  EXPECT_EQ(next.output(), "1\n1\n");
  EXPECT_THAT(Paths(next), ElementsAre("/workspace/doomed", "/workspace/new"));
  proto::Command fresh = Script("echo $GIVEN; head -c 2M /dev/zero >big");
  fresh.set_fresh_shell(true);
  EXPECT_THAT(Run(fresh).output(), ::testing::ContainsRegex("yes\n.*No space left"));

  ASSERT_OK(node_.Claim(2, {"box"}));
  Replace();
  EXPECT_THAT(node_.Create("stale"), StatusIs(kFailedPrecondition));
  EXPECT_TRUE(IsSleeping());
  ShutDownAndExpectNothingLeft();
}

TEST_P(RestartTest, JoinsARunningCommandAndKeepsItsLimit) {
  Start();
  const proto::Command command = Script("echo >>count; echo started; " + Sleep(), 1);
  DieAt("node-exec-sent", [&] { return node_.Exec("box", "a", command); });
  node_.Restart();
  Replace();
  ASSERT_OK_AND_ASSIGN(const proto::ExecResult result, node_.Exec("box", "a", command));
  EXPECT_TRUE(result.timed_out());
  EXPECT_GE(result.seconds(), 1);
  EXPECT_EQ(result.output(), "started\n");
  EXPECT_EQ(Output("wc -l <count"), "1\n");
}

TEST_P(RestartTest, RunsACallOnceWhereverTheNodeDies) {
  Start();
  Run(Sleep() + " &");
  for (const std::string point :
       {"node-exec-before-send", "node-exec-sent", "node-exec-finished", "node-exec-frozen", "node-exec-recorded"}) {
    SCOPED_TRACE(point);
    // Writing the file again would undo the command.
    proto::Command command = Script("A=" + point + "; echo ran >>$A; cat $A");
    *command.add_files() = TextFile("/workspace/" + point, "given\n");
    DieAt(point, [&] { return node_.Exec("box", point, command); });
    if (point == "node-exec-frozen") node_.Arm("node-adopt");
    node_.Restart();
    ASSERT_OK_AND_ASSIGN(const proto::ExecResult result, node_.Exec("box", point, command));
    EXPECT_EQ(result.output(), "given\nran\n");
    ASSERT_THAT(result.changes(), SizeIs(1));
    EXPECT_EQ(result.changes(0).content(), "given\nran\n");
    EXPECT_THAT(result.shell().variables(), HasSubstr(point));
    EXPECT_THAT(Run("true").changes(), IsEmpty());
  }
  ShutDownAndExpectNothingLeft();
}

TEST_P(RestartTest, ANewCallWaitsForAnAbandonedOneAndReportsItsChanges) {
  Start();
  const proto::Command abandoned = Script("sleep 0.2; touch first");
  DieAt("node-exec-sent", [&] { return node_.Exec("box", "a", abandoned); });
  node_.Restart();
  EXPECT_THAT(Paths(Run("cp first second")), ElementsAre("/workspace/first", "/workspace/second"));
  EXPECT_THAT(node_.Exec("box", "a", abandoned), StatusIs(kAlreadyExists));
}

TEST_P(RestartTest, AdoptsNothingThatIsHalfMadeOrHalfDestroyed) {
  const auto expect_gone = [&] {
    ExpectNothingLeft({});
    node_.Restart();
    EXPECT_THAT(node_.Exec("box", "a", Script("true")), StatusIs(kNotFound));
  };
  for (const char* point : {"node-create-spawned", "node-create-stored"}) {
    DieAt(point, [&] { return node_.Create("box"); });
    expect_gone();
  }
  DieAt("node-create-done", [&] { return node_.Create("box"); });
  node_.Restart();
  DieAt("node-claim", [&] { return node_.Claim(1); });
  node_.Restart();
  EXPECT_EQ(Output("echo whole"), "whole\n");
  for (const char* point : {"node-destroy", "node-destroy-killed"}) {
    Start();
    Run(Sleep() + " &");
    DieAt(point, [&] { return node_.Destroy("box"); });
    expect_gone();
  }
  DieAt("node-exec-sent", [&] { return node_.RunOnce({}, Script(Sleep())); });
  expect_gone();
  ShutDownAndExpectNothingLeft();
}

TEST_P(RestartTest, OrphansEndWithNoNode) {
  proto::SandboxSpec spec;
  spec.set_ttl_seconds(1);
  for (const char* id : {"idle", "paused", "running", "frozen"}) {
    ASSERT_OK(node_.Create(id, spec));
    Run(Script(Sleep() + " &"), id);
  }
  ASSERT_OK(node_.Pause({"paused"}));
  std::thread caller([&] { EXPECT_THAT(node_.Exec("running", "a", Script(Sleep())), StatusIs(kUnavailable)); });
  absl::SleepFor(absl::Milliseconds(50));
  DieAt("node-exec-frozen", [&] { return node_.Exec("frozen", "a", Script("true")); });
  caller.join();
  ExpectNothingLeft({});
  node_.Restart();
  ShutDownAndExpectNothingLeft();
}

TEST_P(RestartTest, TellsTheAgentsKillOfTheGuestFromAnOutsiders) {
  proto::SandboxSpec spec;
  spec.mutable_limits()->set_memory_bytes(16 << 20);
  Start(spec);
  // The guest outlives this kill, so it explains no later death.
  EXPECT_NE(Run("python -c 'b\"x\" * (64 << 20)'").exit_code(), 0);
  DieAt("node-exec-sent", [&] { return node_.Exec("box", "a", Script(Sleep())); });
  ASSERT_TRUE(Eventually([&] { return IsSleeping(); }));
  ASSERT_EQ(::kill(Guests().at(0), SIGKILL), 0);
  node_.Restart();
  EXPECT_THAT(node_.Exec("box", "a", Script(Sleep())), StatusIs(kNotFound));

  Start(spec);
  if (!EnforcesMemory()) return;
  // The guest's copy of the output makes it the kernel's first choice.
  proto::Command flood = Script("echo 0 >/proc/self/oom_score_adj; sleep 0.1; yes");
  flood.set_max_output_bytes(16 << 20);
  DieAt("node-exec-sent", [&] { return node_.Exec("box", "b", flood); });
  ExpectNothingLeft({});
  const NodeProcess bystander(GetParam());  // Its search for abandoned cgroups must spare the evidence.
  for (int restart = 0; restart < 2; ++restart) {
    Replace();
    ASSERT_OK_AND_ASSIGN(const proto::ExecResult result, node_.Exec("box", "b", flood));
    EXPECT_TRUE(result.environment_crashed());
    EXPECT_TRUE(result.out_of_memory());
  }
  ShutDownAndExpectNothingLeft();
}

TEST_P(RestartTest, CleansUpAfterARebootAndRefusesANewerVersion) {
  Start();
  node_.Kill();
  EditNodeState([](proto::NodeState& state) { state.set_version(state.version() + 1); });
  EXPECT_EQ(node_.Spawn().Wait(), 1);
  ASSERT_THAT(Guests(), SizeIs(1));

  ASSERT_EQ(::kill(Guests().at(0), SIGKILL), 0);
  EditNodeState([](proto::NodeState& state) {
    state.set_version(state.version() - 1);
    state.set_boot_id("another");
  });
  node_.Restart();
  EXPECT_THAT(node_.Exec("box", "a", Script("true")), StatusIs(kNotFound));
  ShutDownAndExpectNothingLeft();
}

// As the coordinator does.
template <typename Call>
auto UntilAnswered(Call call) {
  while (true) {
    auto result = call();
    if (!absl::IsUnavailable(StatusOf(result))) return result;
    absl::SleepFor(absl::Milliseconds(2));
  }
}

// Each command appends its number to a file, which both its output and its recorded change must show once.
void RunEpisode(const NodeProcess& node, const std::string& id, bool with_background) {
  ASSERT_OK(UntilAnswered([&] { return node.Create(id); }));
  std::string expected;
  for (int call = 0; call < 6; ++call) {
    SCOPED_TRACE(absl::StrCat(id, " call ", call));
    const proto::Command command =
        Script(absl::StrCat(with_background ? "sleep 9 & " : "", "echo $((n++)) >>log; sleep 0.00", call, "; cat log"));
    ASSERT_OK_AND_ASSIGN(const proto::ExecResult result,
                         UntilAnswered([&] { return node.Exec(id, absl::StrCat(call), command); }));
    absl::StrAppend(&expected, call, "\n");
    ASSERT_EQ(result.output(), expected);
    ASSERT_THAT(result.changes(), SizeIs(1));
    ASSERT_EQ(result.changes(0).content(), expected);
    if (call == 3) {
      ASSERT_OK(UntilAnswered([&] { return node.Pause({id}); }));
    }
  }
  ASSERT_OK(UntilAnswered([&] { return node.Destroy(id); }));
}

// For a longer run: --test_arg=--gtest_filter=*RandomKills* --test_arg=--gtest_repeat=N --test_arg=--gtest_shuffle
TEST_P(RestartTest, SurvivesRandomKills) {
  const ::testing::UnitTest& tests = *::testing::UnitTest::GetInstance();
  const int seed = GTEST_FLAG_GET(shuffle) ? tests.random_seed() : 1;
  SCOPED_TRACE(absl::StrCat("seed ", seed));
  std::atomic<bool> killing = true;
  std::vector<std::thread> clients(3);
  for (size_t client = 0; client < clients.size(); ++client) {
    clients[client] = std::thread([&, client] {
      for (int episode = 0; killing && !HasFailure(); ++episode) {
        RunEpisode(node_, absl::StrCat(client, "-", episode), episode % 2 == 1);
      }
    });
  }
  std::mt19937 random(seed);
  for (int kill = 0; kill < 12; ++kill) {
    absl::SleepFor(absl::Microseconds(random() % 40'000));
    random() % 2 == 0 ? KillWithSpawner() : node_.Kill();
    node_.Restart();
  }
  killing = false;
  for (std::thread& client : clients) client.join();
  ShutDownAndExpectNothingLeft();
}

}  // namespace
}  // namespace baton::sandbox
