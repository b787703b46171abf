// What a sandbox cannot reach, and what it cannot use up.
#include <algorithm>

#include "absl/strings/match.h"
#include "sandbox/testing/fixture.h"

namespace baton::sandbox {
namespace {

using ::testing::HasSubstr;

class IsolationTest : public NodeFixture {
 protected:
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(claim_, node_.Claim(1));
    proto::SandboxSpec spec;
    spec.mutable_limits()->set_memory_bytes(64 << 20);
    spec.mutable_limits()->set_disk_bytes(4 << 20);
    spec.mutable_limits()->set_pids(16);
    spec.mutable_limits()->set_cpus(0.5);
    Start(spec);
  }

  bool Enforces(std::string_view limit) const {
    return std::ranges::none_of(claim_.unenforced(), [&](const auto& text) { return absl::StrContains(text, limit); });
  }

  proto::ClaimReply claim_;
};
INSTANTIATE_FOR_ALL_USERS(IsolationTest);

TEST_P(IsolationTest, HasItsOwnNamespacesAndIsNotHostRoot) {
  for (const std::string name : {"cgroup", "ipc", "mnt", "net", "pid", "user", "uts"}) {
    const std::string inside = Output("readlink /proc/self/ns/" + name);
    EXPECT_THAT(inside, HasSubstr(name + ":["));
    EXPECT_NE(inside, fs::read_symlink("/proc/self/ns/" + name).string() + "\n");
  }
  EXPECT_EQ(Output("id -u; stat -c %u /dev/null"), "0\n65534\n");  // Host root's file has an owner unknown here.
  EXPECT_EQ(Output("ps -e -o comm="), "baton-guest\nbash\nps\n");
  EXPECT_EQ(Output("awk 'NR > 2 {print $1}' /proc/net/dev | grep -v -e tunl -e sit -e gre -e tnl -e vti"), "lo:\n");
  EXPECT_EQ(Output("wc -l </proc/net/route; ls -A /sys; test -e " + node_.blobs().parent_path().string() + "; echo $?"),
            "1\n1\n");
  EXPECT_EQ(Output("echo /dev/*"),
            "/dev/fd /dev/full /dev/null /dev/ptmx /dev/pts /dev/random /dev/shm /dev/stderr /dev/stdin /dev/stdout "
            "/dev/tty /dev/urandom /dev/zero\n");
  EXPECT_EQ(Output("python -c \"import socket as s; l = s.create_server(('localhost', 0));"
                   "s.create_connection(l.getsockname()); print('loopback')\""),
            "loopback\n");
}

TEST_P(IsolationTest, ChangesTheImageOnlyForItself) {
  EXPECT_EQ(Run("echo changed >/etc/hosts && rm /usr/bin/git && touch /new").exit_code(), 0);
  ASSERT_OK(node_.Create("other"));
  EXPECT_EQ(Run(Script("grep -q localhost /etc/hosts && test -x /usr/bin/git -a ! -e /new"), "other").exit_code(), 0);
}

TEST_P(IsolationTest, HasNoCapabilitiesAndMasksProc) {
  EXPECT_EQ(Output("grep ^Cap /proc/self/status | cut -f2 | sort -u; grep NoNewPrivs /proc/self/status"),
            "0000000000000000\nNoNewPrivs:\t1\n");
  EXPECT_EQ(
      Output("for f in /proc/{kcore,keys,kpagecgroup,kallsyms,sysrq-trigger,timer_list}; do "
             "[[ -c $f || ! -e $f ]] || echo $f; done; ls -A /proc/irq; findmnt -no OPTIONS /proc/sys | cut -c-3"),
      "ro,\n");
  EXPECT_THAT(Output("touch /dev/new"), HasSubstr("Read-only"));
}

TEST_P(IsolationTest, DeniesDangerousSystemCalls) {
  EXPECT_EQ(Output(R"py(python - <<'END'
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
NEW_USER, SHARE_FS = 0x10000000, 0x200  # Unfiltered, the kernel would refuse the pair with EINVAL.
for name, *call in [("mount", 165), ("unshare", 272), ("clone", 56, NEW_USER | SHARE_FS), ("clone3", 435), ("bpf", 321),
                    ("io_uring", 425), ("keyctl", 250), ("setns", 308), ("perf", 298), ("userfaultfd", 323),
                    ("fsopen", 430), ("vsock", 41, 40, 1), ("prlimit", 302, 1)]:
    result = libc.syscall(*map(ctypes.c_long, (call + [0] * 6)[:7]))
    print(name, errno.errorcode[ctypes.get_errno()] if result < 0 else "allowed", end=",")
END)py"),
            "mount EPERM,unshare EPERM,clone EPERM,clone3 ENOSYS,bpf ENOSYS,io_uring ENOSYS,keyctl ENOSYS,setns ENOSYS,"
            "perf ENOSYS,userfaultfd ENOSYS,fsopen ENOSYS,vsock ENOSYS,prlimit EPERM,");
}

TEST_P(IsolationTest, CannotReachTheGuest) {
  EXPECT_EQ(Output("for s in KILL STOP TERM SEGV; do kill -$s 1; done; readlink /proc/1/{exe,root,fd/{0..9}};"
                   "for f in mem environ; do { : </proc/1/$f; } 2>/dev/null && echo $f; done;"
                   "python -c 'import ctypes; print(ctypes.CDLL(None).ptrace(16, 1, 0, 0))';"
                   "ls -l /proc/$$/fd | grep -c socket; ls -m /proc/self/fd"),
            "-1\n0\n0, 1, 2, 3, 41\n");  // 3 is the listing's own, and 41 takes the shell's report.
}

TEST_P(IsolationTest, CannotSeeOrBorrowWhatTheGuestHoldsForLaterNodes) {
  node_.Kill();
  node_.Restart();
  EXPECT_EQ(Output("wc -l </proc/net/unix; cat /proc/1/maps 2>/dev/null | grep -c lease"), "1\n0\n");
  // The guest follows these links, and one of them leads to the writable layer.
  Run("for n in {3..20}; do ln -s /proc/self/fd/$n/../.. /tmp/above$n; done");
  proto::Command read = Script("true");
  for (int fd = 3; fd <= 20; ++fd) read.add_read_files(absl::StrCat("/tmp/above", fd, "/images/0/etc/hosts"));
  EXPECT_EQ(Run(read).read_files_size(), 0);
  for (int fd = 3; fd <= 20; ++fd) {
    Run(absl::StrCat("cd /; rm -r /workspace; ln -s /proc/self/fd/", fd, " /workspace"));
    proto::Command where = Script("pwd -P");
    where.set_fresh_shell(true);
    EXPECT_EQ(Run(where).output(), "/\n");
  }
}

TEST_P(IsolationTest, SurvivesAFullDisk) {
  EXPECT_THAT(Output("head -c 5M /dev/zero >big"), HasSubstr("No space left"));
  EXPECT_THAT(Output("head -c 5M /dev/zero >/dev/shm/big; exit"), HasSubstr("No space left"));
  EXPECT_THAT(Output("rm big /dev/shm/big; touch {1..2000} 2>&1 | tail -1"), HasSubstr("No space left"));
  EXPECT_EQ(Output("rm *; echo fine >file; cat file"), "fine\n");
}

TEST_P(IsolationTest, SurvivesRunningOutOfProcesses) {
  EXPECT_EQ(Output("python - <<'END'\nimport os, time\nfor n in range(100):\n  try: os.fork() or time.sleep(1000)\n"
                   "  except BlockingIOError: print(n); break\nEND"),
            "13\n");
  EXPECT_FALSE(Run(Script("sleep 1000 & sleep 1000 & exit", 0.5)).environment_crashed());
  EXPECT_EQ(Output("kill -9 -1; echo fine"), "fine\n");
  EXPECT_FALSE(Run(Script("bomb() { bomb | bomb; }; bomb; sleep 1000", 0.3)).environment_crashed());
  EXPECT_EQ(Output("/bin/echo fine"), "fine\n");
}

TEST_P(IsolationTest, SurvivesRunningOutOfMemory) {
  Run("A=1");
  for (const char* script : {"python -c 'b\"x\" * (200 << 20)'", "B=$(head -c 200M /dev/zero | tr '\\0' x)"}) {
    const proto::ExecResult result = Run(script);
    EXPECT_NE(result.exit_code(), 0);
    EXPECT_EQ(result.out_of_memory(), Enforces("memory"));
    EXPECT_FALSE(result.environment_crashed());
    const proto::ExecResult next = Run("echo $A");
    EXPECT_EQ(next.output(), "1\n");
    EXPECT_FALSE(next.out_of_memory());
  }
}

TEST_P(IsolationTest, GetsNoMoreThanItsShareOfAProcessor) {
  if (!Enforces("CPU")) GTEST_SKIP() << "this user has no CPU controller, and Claim says so";
  EXPECT_LT(std::stod(Output("TIMEFORMAT=%P; time timeout 1 sh -c 'while :; do :; done'")), 70);
}

}  // namespace
}  // namespace baton::sandbox
