// Whatever a command does ends in a result, and the next command runs.
#include "absl/strings/escaping.h"
#include "sandbox/testing/fixture.h"

namespace baton::sandbox {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

class CommandsTest : public NodeFixture {
 protected:
  void SetUp() override { Start(); }
};
INSTANTIATE_FOR_ALL_USERS(CommandsTest);

TEST_P(CommandsTest, ReturnsInterleavedOutputAndExitCode) {
  const proto::ExecResult result = Run("pwd; echo b >&2; cat; printf 'c\\0\\377'; nosuch");
  EXPECT_EQ(result.output(), std::string("/workspace\nb\nc") + '\0' + "\377bash: line 1: nosuch: command not found\n");
  EXPECT_EQ(result.exit_code(), 127);
  EXPECT_FALSE(result.background_processes());
  EXPECT_FALSE(result.has_shell()) << result.shell().variables();
}

TEST_P(CommandsTest, KeepsItsStateWhateverEndsTheCommand) {
  EXPECT_TRUE(Run("cd /tmp; A='x y'; export B=2; f() { echo f$1; }").has_shell());
  const std::pair<std::string, int> cases[] = {
      {"exit 3", 3},
      {"set -e; false; echo unreachable", 1},
      {"set -e", 0},
      {"exec true", 0},
      {"exec >/dev/null 2>&1 <&-", 0},
      {"exec 41>&-", 1},
      {"exec 40<&- 42>&-", 0},
      {"echo 'unclosed", 2},
      {"echo \"$(unclosed", 2},
      {"if true; then", 2},
      {"cat <<END", 0},
      {"break", 0},
      {"continue 9", 0},
      {": ${unset_name?}", 127},
      {"kill -9 $$", 137},
      {"kill -9 -1; kill -9 0", 137},
      {"kill -STOP $$; (exit 4)", 4},
      {"trap - EXIT; exit 5", 5},
      {"read() { :; }; kill() { :; }; printf() { :; }; eval() { :; }", 0},
      {"unset -f read kill printf eval; IFS=x; unset IFS", 0},
      {"", 0},
      {std::string("true\0 nosuch", 12), 0},
  };
  for (const auto& [script, exit_code] : cases) {
    SCOPED_TRACE(absl::CHexEscape(script));
    const proto::ExecResult result = Run(Script(script, 20));
    EXPECT_EQ(result.exit_code(), exit_code) << result.output();
    EXPECT_FALSE(result.environment_crashed());
    EXPECT_EQ(Run(Script("false; echo $PWD \"$A\" $(printenv B) $(f 1)", 20)).output(), "/tmp x y 2 f1\n");
  }
}

TEST_P(CommandsTest, TimeoutKillsOnlyWhatTheCommandStarted) {
  EXPECT_TRUE(Run("sleep 1001 &").background_processes());
  const proto::ExecResult result = Run(Script("cd /tmp; A=1; echo so far; setsid sleep 1002 & sleep 1003", 1));
  EXPECT_TRUE(result.timed_out());
  EXPECT_EQ(result.exit_code(), 137);
  EXPECT_EQ(result.output(), "so far\n");
  EXPECT_EQ(Output("echo $PWD $A; ps -o args= -C sleep"), "/tmp 1\nsleep 1001\n");

  EXPECT_TRUE(Run(Script("trap '' TERM; while :; do :; done", 0.1)).timed_out());
  EXPECT_TRUE(Run(Script("while :; do kill -STOP $$; done", 0.1)).timed_out());
  EXPECT_EQ(Output("echo $PWD $A"), "/tmp 1\n");
}

TEST_P(CommandsTest, DaemonHoldingTheOutputDoesNotDelayTheResult) {
  const proto::ExecResult result = Run("(setsid yes &) ; sleep 1000 &");
  EXPECT_FALSE(result.timed_out());
  EXPECT_TRUE(result.background_processes());
  // Neither may have started its program yet, and until then a kill would miss it.
  EXPECT_EQ(Run("until pgrep -x yes && pgrep -x sleep; do :; done").exit_code(), 0);
  EXPECT_EQ(Run("kill %1; pkill yes; wait; while pgrep yes; do :; done").exit_code(), 0);
  EXPECT_FALSE(Run("true").background_processes());
}

TEST_P(CommandsTest, KeepsTheStartAndEndOfAFlood) {
  proto::Command command = Script("printf start; head -c 30000000 /dev/zero; printf -- --end");
  command.set_max_output_bytes(10);
  const proto::ExecResult result = Run(command);
  EXPECT_EQ(result.output(), "start\n[... 30000000 bytes omitted ...]\n--end");
  EXPECT_EQ(result.omitted_bytes(), 30'000'000);
  EXPECT_TRUE(Run(Script("yes", 0.1)).timed_out());
  EXPECT_EQ(Output("echo next"), "next\n");
}

TEST_P(CommandsTest, ReplacingOrDeletingBashChangesNothing) {
  Run("rm /bin/bash; printf '#!/bin/sh\\necho forged' >/bin/bash; chmod +x /bin/bash; exit");
  EXPECT_EQ(Output("echo real; rm /bin/bash; exit"), "real\n");
  EXPECT_EQ(Output("echo still"), "still\n");
}

TEST_P(CommandsTest, BreakingTheLoaderCrashesTheEnvironment) {
  EXPECT_TRUE(Run("rm /lib64; exit").environment_crashed());
  EXPECT_TRUE(Run("true").environment_crashed());
}

TEST_P(CommandsTest, RecreatesADeletedWorkspace) {
  Run("cd /workspace; mkdir a; cd a; rm -r /workspace; exit");
  EXPECT_EQ(Output("pwd"), "/workspace\n");
}

TEST_P(CommandsTest, FreshShellSharesOnlyFiles) {
  Run("cd /tmp; export A=1; mkfifo fifo; ln -s /proc/self self; head -c 70000 /dev/zero >big");
  proto::Command command = Script("echo $PWD ${A-none} $B; B=3; cat /tests/in >/tmp/out; exit 7");
  command.set_fresh_shell(true);
  (*command.mutable_environment())["B"] = "2";
  *command.add_files() = TextFile("/tests/in", "1");
  for (const char* path : {"/tmp/out", "/tmp/big", "/tmp/fifo", "/tmp", "/tmp/self/maps", "/missing"}) {
    command.add_read_files(path);
  }
  const proto::ExecResult result = Run(command);
  EXPECT_EQ(result.output(), "/workspace none 2\n");
  EXPECT_EQ(result.exit_code(), 7);
  EXPECT_THAT((std::map<std::string, std::string>(result.read_files().begin(), result.read_files().end())),
              ElementsAre(Pair("/tmp/big", std::string(65536, '\0')), Pair("/tmp/out", "1")));
  EXPECT_EQ(Output("echo $PWD $A ${B-none}"), "/tmp 1 none\n");
}

TEST_P(CommandsTest, RunsScriptsLongerThanAnArgument) {
  for (const bool fresh : {false, true}) {
    proto::Command command = Script("#" + std::string(300'000, 'x') + "\necho end");
    command.set_fresh_shell(fresh);
    EXPECT_EQ(Run(command).output(), "end\n");
  }
}

TEST_P(CommandsTest, ImageToolsWorkAndCompileNothing) {
  const proto::ExecResult result = Run(
      "python -c 'import json, multiprocessing, os, pty, sqlite3, unittest; multiprocessing.Lock(); pty.openpty()' &&"
      "pytest --version && echo a | awk '{print $1}' | sed s/a/b/ | grep b | diff - <(echo b)");
  EXPECT_EQ(result.exit_code(), 0) << result.output();
  EXPECT_THAT(result.changes(), ElementsAre());
  EXPECT_THAT(Output("git init -q . && git commit -qm first --allow-empty && git log"), HasSubstr("first"));
}

}  // namespace
}  // namespace baton::sandbox
