#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <fstream>
#include <random>
#include <thread>

#include "sandbox/network/dns.h"
#include "sandbox/network/server_name.h"
#include "sandbox/network/sockets.h"
#include "sandbox/testing/fixture.h"

namespace baton::network {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

// Namespaces with no way out, in which 192.0.2.1, also named echo.test, and loopback echo on port 7000.
class EchoWorld : public ::testing::Environment {
  void SetUp() override {
    const uid_t user = ::geteuid();
    const gid_t group = ::getegid();
    ASSERT_EQ(::unshare(CLONE_NEWNET | CLONE_NEWNS | (user == 0 ? 0 : CLONE_NEWUSER)), 0);
    if (user != 0) {
      std::ofstream("/proc/self/setgroups") << "deny";
      std::ofstream("/proc/self/uid_map") << absl::StrCat(user, " ", user, " 1");
      std::ofstream("/proc/self/gid_map") << absl::StrCat(group, " ", group, " 1");
    }
    const fs::path hosts = folder_.emplace().path() / "hosts";
    std::ofstream(hosts) << "192.0.2.1 echo.test\n";
    ASSERT_EQ(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(::mount(hosts.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr), 0);

    const int listener = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ifreq up{.ifr_ifrn = {.ifrn_name = "lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
    ifreq alias{.ifr_ifrn = {.ifrn_name = "lo:1"}};
    alias.ifr_addr = *SocketAddress({*Address::Parse("192.0.2.1")}).get();
    SocketAddress any({Address::V4(0), 7000});
    ASSERT_TRUE(::ioctl(listener, SIOCSIFFLAGS, &up) == 0 && ::ioctl(listener, SIOCSIFADDR, &alias) == 0 &&
                ::bind(listener, any.get(), any.size()) == 0 && ::listen(listener, SOMAXCONN) == 0);
    std::thread([listener] {
      while (true) std::thread(Echo, UniqueFd(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC))).detach();
    }).detach();
  }

  void TearDown() override { folder_.reset(); }

  static void Echo(const UniqueFd& client) {
    for (char byte = 0; ::read(client.get(), &byte, 1) == 1;) ::send(client.get(), &byte, 1, MSG_NOSIGNAL);
  }

  std::optional<ScratchFolder> folder_;
};

const auto* const kEchoWorld = ::testing::AddGlobalTestEnvironment(new EchoWorld);

proto::Network Rules(const std::vector<std::string>& allow, const std::vector<std::string>& deny = {}) {
  proto::Network network;
  network.mutable_allow()->Add(allow.begin(), allow.end());
  network.mutable_deny()->Add(deny.begin(), deny.end());
  return network;
}

class RelayTest : public sandbox::NodeFixture {
 protected:
  void StartWith(const proto::Network& rules) {
    proto::SandboxSpec spec;
    *spec.mutable_network() = rules;
    spec.mutable_watch();
    Start(spec);
    Run(R"(
      works() { (echo yes >&$1 && read reply <&$1 && echo $reply) 2>/dev/null || echo no; }
      reaches() { (exec 9<>/dev/tcp/$1/${2:-7000} && works 9) 2>/dev/null || echo no; }
    )");
  }

  proto::ExecResult RunUnder(const proto::Network& rules, const std::string& script) {
    proto::Command command = sandbox::Script(script);
    *command.mutable_network() = rules;
    return Run(command);
  }

  static std::vector<std::string> Refused(const proto::ExecResult& result) {
    std::vector<std::string> entries;
    for (const auto& connection : result.evidence().refused_connections()) {
      entries.push_back(connection.address() + ' ' + connection.program());
    }
    return entries;
  }

  int64_t NodeDescriptors() {
    return std::distance(fs::directory_iterator(absl::StrCat("/proc/", node_.process().pid(), "/fd")), {});
  }
};

TEST_P(RelayTest, NewRulesCloseWhatTheyDoNotAllow) {
  StartWith({});
  EXPECT_EQ(Output("reaches echo.test; reaches 192.0.2.1; reaches 127.0.0.1"), "no\nno\nno\n");
  const std::vector<std::string> all = {"echo.test", "192.0.2.1", "127.0.0.1:7000"};
  const std::string open = "exec 5<>/dev/tcp/echo.test/7000 6<>/dev/tcp/192.0.2.1/7000 7<>/dev/tcp/127.0.0.1/7000; ";
  const std::string check = "works 5; works 6; works 7";
  EXPECT_EQ(RunUnder(Rules(all), open + "cached=$(getent ahostsv4 echo.test); " + check).output(), "yes\nyes\nyes\n");
  EXPECT_EQ(RunUnder(Rules(all, {"*.test"}), check + "; reaches ${cached%% *}").output(), "no\nyes\nyes\nno\n");
  EXPECT_EQ(RunUnder(Rules({"192.0.2.1:7000"}), check + "; reaches 127.0.0.1").output(), "no\nyes\nno\nno\n");
  EXPECT_EQ(RunUnder({}, check).output(), "no\nno\nno\n");
  EXPECT_EQ(Output("python3 -c 'import socket; socket.create_server((\"127.0.0.1\", 7000))'"), "");
}

TEST_P(RelayTest, ANewNodeTakesOverTheRulesAndTheNames) {
  StartWith(Rules({"127.0.0.1:7001"}));
  RunUnder(Rules({"*.test", "192.0.2.1:7000", "127.0.0.1:7000"}),
           "cached=$(getent ahostsv4 echo.test); exec 5<>/dev/tcp/echo.test/7000; mkfifo /tmp/done;"
           "{ cat <&5 2>&1; reaches 127.0.0.1; } >/tmp/done &");
  Run("exec 8</tmp/done");
  node_.Kill();
  node_.Restart();
  const proto::ExecResult result = Run("cat <&8; getent hosts other.test >/dev/null; reaches ${cached%% *}");
  // The job was told that its stream was cut, and its next connection waited for a node.
  EXPECT_THAT(result.output(), HasSubstr("Connection reset by peer\nyes\nyes\n"));
  EXPECT_THAT(result.evidence().gaps(), ElementsAre(HasSubstr("restarted")));
  ShutDownAndExpectNothingLeft();
}

TEST_P(RelayTest, EvidenceListsWhatWasRefusedAndNothingElse) {
  StartWith(Rules({"echo.test:7000", "192.0.2.1:7000", "192.0.2.1:7002", "127.0.0.1:7000"}));
  proto::ExecResult result = Run("reaches echo.test; reaches 192.0.2.1; reaches 127.0.0.1; reaches 192.0.2.1 7002");
  EXPECT_EQ(result.output(), "yes\nyes\nyes\nno\n");  // The last is allowed, though nothing listens.
  EXPECT_THAT(Refused(result), IsEmpty());

  result = Run("reaches echo.test 7001; reaches other.test; reaches 192.0.2.2; echo >/dev/udp/192.0.2.2/53");
  EXPECT_THAT(Refused(result), UnorderedElementsAre("echo.test:7001 ", "other.test ", "192.0.2.2:7000 /usr/bin/bash",
                                                    "192.0.2.2:53 /usr/bin/bash"));
  EXPECT_THAT(result.evidence().gaps(), IsEmpty());

  result = Run("for n in {1..200}; do reaches n$n.test; done");
  EXPECT_EQ(Refused(result).size(), 128);
  EXPECT_THAT(result.evidence().gaps(), ElementsAre(HasSubstr("Too many")));
}

TEST_P(RelayTest, AnIdleLinkCostsThreeDescriptorsAndNothingOnceClosed) {
  StartWith({});
  const int64_t before = NodeDescriptors();
  ASSERT_OK(node_.Create("plain"));
  const int64_t plain = NodeDescriptors() - before;
  proto::SandboxSpec spec;
  *spec.mutable_network() = Rules({"echo.test", "192.0.2.1", "localhost:7000"});
  ASSERT_OK(node_.Create("linked", spec));
  EXPECT_EQ(Run(sandbox::Script("for n in {1..20}; do : </dev/tcp/echo.test/7000; done"), "linked").output(), "");
  EXPECT_TRUE(sandbox::Eventually([&] { return NodeDescriptors() <= before + 2 * plain + 3; }));
  EXPECT_EQ(Run(sandbox::Script("exec 5<>/dev/tcp/echo.test/7000"), "linked").output(), "");
  ASSERT_OK(node_.Destroy("linked"));
  EXPECT_TRUE(sandbox::Eventually([&] { return NodeDescriptors() <= before + plain; }));
}

INSTANTIATE_FOR_ALL_USERS(RelayTest);

TEST(Packets, AreReadWithinTheirBoundsWhateverTheDamage) {
  using namespace std::string_literals;
  const std::string query = "id\1\0\0\1\0\0\0\0\0\0\1a\3org\0\0\1\0\1"s;
  const std::string hello =
      "\26\3\1\0\75\1\0\0\71\3\3"s + std::string(32, 'r') + "\0\0\2cs\1\0\0\16\0\0\0\12\0\10\0\0\5a.org"s;
  EXPECT_EQ(DnsQuery::Parse(query).value().name, "a.org");
  EXPECT_EQ(ServerName::Find(hello).name, "a.org");
  for (size_t size = 0; size < hello.size(); ++size) {
    EXPECT_EQ(ServerName::Find(hello.substr(0, size)).state, ServerName::State::kIncomplete);
    EXPECT_EQ(DnsQuery::Parse(query.substr(0, size)).has_value(), size >= query.size());
  }
  std::mt19937 random(1);
  for (int round = 0; round < 20'000; ++round) {
    std::string damaged = round % 2 == 0 ? query : hello;
    for (int count = random() % 4; count >= 0; --count) damaged[random() % damaged.size()] = random() >> random() % 32;
    ASSERT_THAT(damaged, HasSubstr(ServerName::Find(damaged).name));
    if (const auto parsed = DnsQuery::Parse(damaged)) {
      ASSERT_LE(parsed->NoSuchName().size(), damaged.size());
    }
  }
}

}  // namespace
}  // namespace baton::network
