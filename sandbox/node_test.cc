// The rules of proto/sandbox.proto, and the node's life as a process.
#include <cmath>
#include <csignal>
#include <functional>
#include <thread>

#include "sandbox/testing/fixture.h"

namespace baton::sandbox {
namespace {

using ::testing::ElementsAre;
using enum absl::StatusCode;

class NodeTest : public NodeFixture {};
INSTANTIATE_FOR_ALL_USERS(NodeTest);

TEST_P(NodeTest, RunsACallIdOnce) {
  Start();
  const proto::Command count = Script("sleep 0.2; echo >>count; wc -l <count");
  std::vector<std::thread> callers(3);
  for (std::thread& caller : callers) {
    caller =
        std::thread([&] { EXPECT_EQ(node_.Exec("box", "a", count).value_or(proto::ExecResult()).output(), "1\n"); });
  }
  for (std::thread& caller : callers) caller.join();
  ASSERT_OK(node_.Create("box"));
  ASSERT_OK_AND_ASSIGN(const proto::ExecResult again, node_.Exec("box", "a", count));
  EXPECT_EQ(again.changes_size(), 1);
  EXPECT_THAT(node_.Exec("box", "a", Script("other")), IsBadInput("another command"));
  EXPECT_EQ(Run(count).output(), "2\n");
  EXPECT_THAT(node_.Exec("box", "a", count), StatusIs(kAlreadyExists));
  EXPECT_EQ(Output("wc -l <count"), "2\n");
}

TEST_P(NodeTest, ClaimKeepsWhatItNamesAndRefusesOlderEpochs) {
  Start();
  ASSERT_OK(node_.Create("other"));
  ASSERT_OK_AND_ASSIGN(const proto::ClaimReply reply, node_.Claim(2, {"box", "missing"}, /*shut_down=*/true));
  EXPECT_THAT(reply.alive(), ElementsAre("box"));
  EXPECT_EQ(reply.pid(), node_.process().pid());
  EXPECT_THAT(node_.Exec("other", "a", Script("true"), 2), StatusIs(kNotFound));
  for (const absl::Status& stale :
       {node_.Create("new"), node_.Exec("box", "a", Script("true")).status(), node_.Destroy("box"),
        node_.RunOnce({}, Script("true")).status(), node_.Claim(1).status()}) {
    EXPECT_THAT(stale, StatusIs(kFailedPrecondition));
  }
  EXPECT_OK(node_.Exec("box", "a", Script(Sleep() + " &"), 2));
  ShutDownAndExpectNothingLeft();
}

TEST_P(NodeTest, DestroyEndsARunningCommand) {
  Start();
  std::thread caller([&] { EXPECT_THAT(node_.Exec("box", "a", Script(Sleep())), StatusIs(kNotFound)); });
  EXPECT_TRUE(Eventually([&] { return IsSleeping(); }));
  EXPECT_OK(node_.Destroy("box"));
  EXPECT_FALSE(IsSleeping());
  caller.join();
  EXPECT_OK(node_.Destroy("box"));
}

TEST_P(NodeTest, RunOnceEndsWithItsCaller) {
  std::thread caller(
      [&] { EXPECT_THAT(node_.RunOnce({}, Script(Sleep(), 1000), absl::Seconds(2)), StatusIs(kDeadlineExceeded)); });
  EXPECT_TRUE(Eventually([&] { return IsSleeping(); }));
  caller.join();
  ExpectNothingLeft({});
}

TEST_P(NodeTest, SandboxExpiresOnlyBetweenCalls) {
  proto::SandboxSpec spec;
  spec.set_ttl_seconds(1);
  Start(spec);
  EXPECT_EQ(Output(Sleep() + " & sleep 1.3; echo alive"), "alive\n");
  ExpectNothingLeft({});
  EXPECT_THAT(node_.Exec("box", "a", Script("true")), StatusIs(kNotFound));
}

TEST_P(NodeTest, QueuesABurst) {
  std::vector<std::thread> callers(100);
  for (std::thread& caller : callers) {
    caller = std::thread(
        [&] { EXPECT_EQ(node_.RunOnce({}, Script("echo hi")).value_or(proto::ExecResult()).output(), "hi\n"); });
  }
  for (std::thread& caller : callers) caller.join();
  for (const std::string& cgroup : Cgroups()) {
    for (const auto& entry : fs::directory_iterator(cgroup)) EXPECT_FALSE(entry.is_directory()) << entry;
  }
}

TEST_P(NodeTest, KillFromOutsideIsOurFailureAndNotTheAgents) {
  Start();
  const pid_t spawner = ChildrenOf(node_.process().pid()).at(0);
  ASSERT_EQ(::kill(ChildrenOf(spawner).at(0), SIGKILL), 0);
  EXPECT_THAT(node_.Exec("box", "a", Script("true")), StatusIs(kNotFound));

  Start();
  ASSERT_EQ(::kill(spawner, SIGKILL), 0);
  EXPECT_EQ(Output("echo alive"), "alive\n");
  EXPECT_OK(node_.Create("next"));
}

TEST_P(NodeTest, SigtermLeavesNothing) {
  Start();
  std::thread caller([&] { EXPECT_FALSE(node_.RunOnce({}, Script(Sleep())).ok()); });
  EXPECT_TRUE(Eventually([&] { return IsSleeping(); }));
  Run(Sleep() + " &");
  const std::vector<std::string> cgroups = Cgroups();
  node_.process().Signal(SIGTERM);
  EXPECT_EQ(node_.process().Wait(), 0);
  caller.join();
  ExpectNothingLeft(cgroups);
}

TEST_P(NodeTest, NamesItsProcessesAndKeepsOutASecondNode) {
  Start();
  const pid_t spawner = ChildrenOf(node_.process().pid()).at(0);
  EXPECT_THAT(Lines(absl::StrCat("/proc/", spawner, "/comm")), ElementsAre("baton-spawner"));
  EXPECT_EQ(Output("echo $(ps -o args= 1)"), "baton-guest\n");
  EXPECT_EQ(node_.Spawn().Wait(), 0);
  EXPECT_EQ(Output("echo alive"), "alive\n");
}

TEST_P(NodeTest, FailuresOfStorageAreErrors) {
  proto::SandboxSpec spec;
  proto::FileChange& file = *spec.add_files() = TextFile("/workspace/big", "");
  file.set_blob(std::string(64, 'a'));
  EXPECT_THAT(node_.Create("box", spec), StatusIs(kDataLoss));
  ASSERT_OK(WriteFileAtomically(node_.blobs() / "aa" / file.blob(), "damaged"));
  EXPECT_THAT(node_.Create("box", spec), StatusIs(kDataLoss));

  fs::remove_all(node_.blobs());
  ASSERT_OK(WriteFileAtomically(node_.blobs(), "not a folder"));
  Start();
  EXPECT_THAT(node_.Exec("box", "a", Script("head -c 1M /dev/zero >big")), StatusIs(kInternal));
  EXPECT_THAT(node_.Exec("box", "a", Script("head -c 1M /dev/zero >big")), StatusIs(kNotFound));

  // Folders in the place of the files that the node must write. This is its fourth sandbox.
  Start();
  for (const char* name : {"3.journal.new", "4.journal.new", "node.new"}) fs::create_directory(node_.state() / name);
  EXPECT_THAT(node_.Exec("box", "a", Script("head -c 1M /dev/zero")), StatusIs(kInternal));
  EXPECT_THAT(node_.Create("box"), StatusIs(kInternal));
  EXPECT_THAT(node_.Claim(2), StatusIs(kInternal));
  EXPECT_OK(node_.Claim(2, {}, /*shut_down=*/true));
  EXPECT_EQ(node_.process().Wait(), 0);
}

TEST_P(NodeTest, RefusesBadRequestsWithTheirCause) {
  EXPECT_THAT(node_.Create("../x"), IsBadInput("not a sandbox id"));
  const std::pair<std::function<void(proto::SandboxSpec&)>, std::string> specs[] = {
      {[](auto& spec) { spec.set_image("ubuntu:24.04"); }, "unknown image \"ubuntu:24.04\""},
      {[](auto& spec) { spec.set_image("/no/such"); }, "/no/such is not a folder"},
      {[](auto& spec) { spec.mutable_limits()->set_memory_bytes(-1); }, "memory limit"},
      {[](auto& spec) { spec.mutable_limits()->set_cpus(NAN); }, "CPU limit"},
      {[](auto& spec) { *spec.add_files() = TextFile("relative", ""); }, "not an absolute path"},
      {[](auto& spec) { *spec.add_files() = TextFile("/a/../b", ""); }, "not an absolute path"},
      {[](auto& spec) { (*spec.mutable_environment())["A=B"] = ""; }, "environment variable"},
  };
  for (const auto& [spoil, cause] : specs) {
    proto::SandboxSpec spec;
    spoil(spec);
    EXPECT_THAT(node_.Create("box", spec), IsBadInput(cause));
    EXPECT_THAT(node_.RunOnce(spec, Script("true")), IsBadInput(cause));
  }
  Start();
  EXPECT_THAT(node_.Exec("box", "a", Script("true", -1)), IsBadInput("timeout_seconds"));
  EXPECT_THAT(node_.Exec("box", "", Script("true")), IsBadInput("call id"));
}

TEST(IdleNodeTest, Exits) {
  NodeProcess node(User::kCurrent, {"--idle-seconds", "2"});
  EXPECT_EQ(node.process().Wait(absl::Minutes(1)), 0);
}

}  // namespace
}  // namespace baton::sandbox
