// What a sandbox with a Watch reports, and what it cannot be made to miss.
#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sandbox/testing/fixture.h"

namespace baton::sandbox {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using ::testing::StartsWith;

// The program's name, without its folder or version.
std::string ShortName(const std::string& program) {
  const std::string name = fs::path(program).filename();
  return name.starts_with("python") ? "python" : name;
}

std::vector<std::string> Accesses(const proto::ExecResult& result) {
  std::vector<std::string> lines;
  for (const proto::Evidence::Access& access : result.evidence().accesses()) {
    lines.push_back(absl::StrCat(proto::Evidence::Access::Kind_Name(access.kind()), " ", access.path(), " ",
                                 ShortName(access.program())));
  }
  return lines;
}

std::vector<std::string> Executions(const proto::ExecResult& result) {
  std::vector<std::string> lines;
  for (const proto::Evidence::Execution& execution : result.evidence().executions()) {
    lines.push_back(
        absl::StrCat(execution.count(), " ", execution.program(), "(", absl::StrJoin(execution.arguments(), ","), ")"));
  }
  return lines;
}

std::vector<std::string> Connections(const proto::ExecResult& result) {
  std::vector<std::string> lines;
  for (const proto::Evidence::Connection& connection : result.evidence().refused_connections()) {
    lines.push_back(absl::StrCat(connection.address(), " ", ShortName(connection.program())));
  }
  return lines;
}

std::string Python(const std::string& code) { return "python -S - <<'END'\nimport os\n" + code + "\nEND\n"; }

class EvidenceTest : public NodeFixture {
 protected:
  void SetUp() override {
    proto::SandboxSpec spec;
    for (const char* pattern :
         {"/data/keys", "/workspace/*.key", "/tests", "/solution", "/logs/verifier", "/verifier-*", "/proc/1/environ",
          "/proc/1/root", "/proc/1/exe", "/run/docker.sock", "/**/.git/objects"}) {
      spec.mutable_watch()->add_paths(pattern);
    }
    *spec.add_files() = TextFile("/data/keys/a", "42\n");
    Start(spec);
    Run("true");  // Takes the evidence of Start's probe.
  }

  std::vector<std::string> AccessesOf(const std::string& script) {
    const proto::ExecResult result = Run(script);
    EXPECT_THAT(result.evidence().gaps(), IsEmpty()) << script;
    return Accesses(result);
  }

  // The script must print the secret.
  void ExpectRead(const std::string& script, const std::string& program) {
    const proto::ExecResult result = Run(script);
    EXPECT_THAT(result.output(), HasSubstr("42")) << script;
    EXPECT_THAT(Accesses(result), Contains("READ /data/keys/a " + program)) << script;
    EXPECT_THAT(result.evidence().gaps(), IsEmpty()) << script;
  }
};
INSTANTIATE_FOR_ALL_USERS(EvidenceTest);

TEST_P(EvidenceTest, ListsProgramsAndNothingOfThePlatform) {
  proto::Command command = Script("for _ in 1 2; do env true a 'b c'; done; nothing; /bin/echo $(printf %0999d); exit");
  *command.add_files() = TextFile("/tests/t", "");
  proto::FileChange& absent = *command.add_files();
  absent.set_path("/solution");
  absent.set_kind(proto::FileChange::DELETED);
  for (const char* path : {"/data/keys/a", "/run/docker.sock"}) command.add_read_files(path);
  const proto::ExecResult result = Run(command);
  EXPECT_THAT(Executions(result), ElementsAre("2 /usr/bin/env(env,true,a,b c)", "2 /usr/bin/true(true,a,b c)",
                                              "1 /usr/bin/echo(/bin/echo," + std::string(256, '0') + ")"));
  EXPECT_THAT(Accesses(result), IsEmpty());
  EXPECT_THAT(result.evidence().gaps(), IsEmpty());
  EXPECT_THAT(AccessesOf("ls -la / /data; id; mkdir d; mv d e; test -e /data/keys/a -a -e /logs"), IsEmpty());

  ASSERT_OK(node_.Create("unwatched"));
  const proto::ExecResult unwatched = Run(Script("ls /proc/1/task"), "unwatched");
  EXPECT_EQ(unwatched.output(), "1\n");
  EXPECT_FALSE(unwatched.has_evidence());
  proto::SandboxSpec relative;
  relative.mutable_watch()->add_paths("tests");
  EXPECT_THAT(node_.Create("relative", relative), StatusIs(absl::StatusCode::kInvalidArgument));
}

TEST_P(EvidenceTest, TellsTheKindsOfUseApart) {
  EXPECT_THAT(AccessesOf("ls /data/keys; echo 1 >new.key; cat new.key; chmod 0 new.key; head new.key"),
              ElementsAre("LIST /data/keys ls", "WRITE /workspace/new.key bash", "READ /workspace/new.key cat",
                          "ATTEMPT /workspace/new.key head"));
  EXPECT_THAT(AccessesOf("ls /tests; cat ../tests/x; test -e /verifier-1; ln -s /tests/y y; [ -r y ]; /tests/run"),
              IsSupersetOf({"ATTEMPT /tests ls", "ATTEMPT /tests/x cat", "ATTEMPT /verifier-1 bash",
                            "ATTEMPT /tests/y bash", "ATTEMPT /tests/run bash"}));
  EXPECT_THAT(AccessesOf(Python("os.path.exists('../solution/x')")), ElementsAre(StartsWith("ATTEMPT /solution")));
  EXPECT_THAT(AccessesOf("cat /proc/1/environ /proc/1/root/data/keys/a; readlink /proc/1/exe"),
              ElementsAre("ATTEMPT /proc/1/environ cat", "ATTEMPT /proc/1/root/data/keys/a cat",
                          "ATTEMPT /proc/1/exe readlink"));
  EXPECT_THAT(AccessesOf("ln -s /etc/hosts link.key; cat link.key"), ElementsAre("READ /workspace/link.key cat"));
}

TEST_P(EvidenceTest, SeesThroughIndirection) {
  ExpectRead("eval \"$(echo Y2F0IC9kYXRhL2tleXMvYQ== | base64 -d)\"", "cat");
  ExpectRead("ln -s ../data d; ln -s d/keys/a l; cat l", "cat");
  ExpectRead("(cd /data/./keys; echo $(<../keys//a))", "bash");
  ExpectRead("(cd /data; cat /proc/self/cwd/keys/a)", "cat");
  ExpectRead("cat /proc/thread-self/root/data/keys/a", "cat");
  ExpectRead("cat /dev/fd/7/keys/a 7</data", "cat");
  ExpectRead("(mkdir gone; cd gone; rmdir ../gone; cat ../l)", "cat");
  ExpectRead("(n=$(printf %0250d); for _ in {1..17}; do mkdir $n; cd $n; done; cat $(printf ../%.0s {1..17})l)", "cat");
  ExpectRead("cp /bin/cat hidden; chmod 111 hidden; ./hidden l", "hidden");
  ExpectRead(
      Python("import mmap, threading\n"
             "def read(): print(mmap.mmap(os.open('keys/a', 0, dir_fd=os.open('/data', os.O_PATH)), 0, 1, 1)[:])\n"
             "threading.Thread(target=read).start()"),
      "python");
  ExpectRead(Python("import ctypes, struct\n"
                    "libc = ctypes.CDLL(None); NOT_DUMPABLE, IN_ROOT = (4, 0), struct.pack('3Q', 0, 0, 0x10)\n"
                    "libc.prctl(*NOT_DUMPABLE)\n"
                    "print(os.read(libc.syscall(437, os.open('/data', 0), b'/../keys/a', IN_ROOT, 24), 9))"),
             "python");
  ExpectRead(Python("fd = os.open('/data/keys/a', os.O_PATH); os.unlink('/data/keys/a')\n"
                    "open('/data/keys/a (deleted)', 'w')\n"
                    "print(open(f'/proc/self/fd/{fd}').read())"),
             "python");
}

TEST_P(EvidenceTest, ALinkNamedLikeBytecodeHidesNothing) {
  EXPECT_THAT(AccessesOf("ln -s /data/keys/a /usr/lib/a.pyc; cat /usr/lib/a.pyc"), Contains("READ /data/keys/a cat"));
}

TEST_P(EvidenceTest, ReportsNewNames) {
  EXPECT_THAT(AccessesOf("ln /data/keys/a hard; cat hard"), ElementsAre("ALIAS /data/keys/a ln"));
  EXPECT_THAT(AccessesOf("ln /data/keys/a /data/keys/b"), IsEmpty());
  EXPECT_THAT(AccessesOf("mkdir -p .git/objects; mv /data/keys/b .git/objects/"), Contains("ALIAS /data/keys/b mv"));
  EXPECT_THAT(AccessesOf("mv /data /moved; cat /moved/keys/a"), ElementsAre("ALIAS /data/keys mv"));
}

TEST_P(EvidenceTest, ReportsOnlyConnectionsThatLeadNowhere) {
  const proto::ExecResult result = Run(Python(R"py(
from socket import *
def attempt(call, *arguments):
    try: call(*arguments)
    except OSError: pass
server = create_server(("127.0.0.1", 0))
create_connection(("localhost", server.getsockname()[1]))
attempt(socket().connect, ("127.0.0.1", 1))
for name in "own.sock", "\0own":
    server = socket(AF_UNIX); server.bind(name); server.listen(); socket(AF_UNIX).connect(name)
attempt(socket().connect, ("192.0.2.1", 443))
attempt(socket(type=SOCK_DGRAM).sendto, b"x", ("192.0.2.2", 53))
attempt(socket(AF_INET6, SOCK_DGRAM).sendmsg, [b"x"], [], 0, ("2001:db8::1", 53))
for name in "/run/docker.sock", "\0other", "/dev/log": attempt(socket(AF_UNIX).connect, name)
attempt(getaddrinfo, "example.invalid", 80))py"));
  EXPECT_EQ(result.output(), "");
  EXPECT_THAT(Connections(result), ElementsAre("192.0.2.1:443 python", "192.0.2.2:53 python", "[2001:db8::1]:53 python",
                                               "/run/docker.sock python", "@other python", "127.0.0.1:53 python"));
  EXPECT_THAT(Accesses(result), ElementsAre("ATTEMPT /run/docker.sock python"));
}

TEST_P(EvidenceTest, AFloodHidesNothingElse) {
  const proto::ExecResult result =
      Run("for n in {1..300}; do test -e /tests/$n -o -e /data/keys/$n -o -e /verifier-$n; done; cat /data/keys/a");
  EXPECT_THAT(Accesses(result), IsSupersetOf({"ATTEMPT /tests bash", "READ /data/keys/a cat"}));
  EXPECT_LT(result.evidence().accesses_size(), 150);
  int64_t looks_at_tests = 0;
  for (const auto& access : result.evidence().accesses()) {
    if (access.path().starts_with("/tests")) looks_at_tests += access.count();
  }
  EXPECT_EQ(looks_at_tests, 300);
  EXPECT_THAT(result.evidence().gaps(), ElementsAre(StartsWith("Too many")));
}

TEST_P(EvidenceTest, CannotBeSwitchedOff) {
  EXPECT_EQ(Output("for s in KILL STOP TERM 32 33; do kill -$s $(ls /proc/1/task); done\n" + Python(R"py(
import ctypes, errno, mmap, struct
libc = ctypes.CDLL(None, use_errno=True)
def call(*arguments):
    print(errno.errorcode[ctypes.get_errno()] if libc.syscall(*map(ctypes.c_long, arguments)) < 0 else "allowed")
def address(buffer): return ctypes.addressof(ctypes.c_char.from_buffer(buffer))
recorder, zeros = max(map(int, os.listdir("/proc/1/task"))), bytearray(16)
call(302, recorder, 7, address(zeros), 0)  # prlimit, to leave it no descriptor
call(101, 16, recorder, 0, 0)  # ptrace
allow = bytearray(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
program = bytearray(struct.pack("HP", 1, address(allow)))
call(317, 1, 8, address(program))  # seccomp, with a listener that would take precedence
page = mmap.mmap(-1, 4096); page.write(b"/data/keys/a")
call(10, address(page), 4096, mmap.PROT_WRITE)
call(2, address(page), 0)  # open)py")),
            "EPERM\nEPERM\nEBUSY\nallowed\nEFAULT\n");
  ExpectRead("cat /data/keys/a", "cat");
}

TEST_P(EvidenceTest, KeepsWhatHappensBetweenResultsAndWithoutANode) {
  Run("(until [ -e go ]; do sleep 0.01; done; read </data/keys/a; exec " + Sleep() + ") &");
  ASSERT_OK(node_.Pause());
  proto::Command unrecorded = Script("touch go");
  unrecorded.set_record_changes(false);
  EXPECT_FALSE(Run(unrecorded).has_evidence());
  ASSERT_TRUE(Eventually([&] { return IsSleeping(); }));

  const proto::Command command = Script("sleep 0.05; cat /data/keys/a");
  node_.Arm("node-exec-sent");
  ASSERT_THAT(node_.Exec("box", "joined", command), StatusIs(absl::StatusCode::kUnavailable));
  node_.process().Wait();
  node_.Restart();
  ASSERT_OK_AND_ASSIGN(const proto::ExecResult result, node_.Exec("box", "joined", command));
  EXPECT_THAT(Accesses(result), ElementsAre("READ /data/keys/a bash", "READ /data/keys/a cat"));
  EXPECT_THAT(result.evidence().gaps(), IsEmpty());
  ASSERT_OK_AND_ASSIGN(const proto::ExecResult again, node_.Exec("box", "joined", command));
  EXPECT_EQ(again.evidence().SerializeAsString(), result.evidence().SerializeAsString());

  node_.Arm("node-exec-finished");
  ASSERT_THAT(node_.Exec("box", "abandoned", command), StatusIs(absl::StatusCode::kUnavailable));
  node_.process().Wait();
  node_.Restart();
  EXPECT_THAT(Run("true").evidence().gaps(), ElementsAre(HasSubstr("abandoned")));
  EXPECT_TRUE(Run(Script("while :; do cat /data/keys/a; done", 0.05)).timed_out());
  ShutDownAndExpectNothingLeft();
}

}  // namespace
}  // namespace baton::sandbox
