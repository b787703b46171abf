#include "base/egress/policy.h"

#include <random>

#include "base/testing.h"

namespace baton::egress {
namespace {

using Rules = std::vector<std::string>;

bool Reaches(const Rules& allow, const std::string& address, const Rules& deny = {}, const std::string& name = "") {
  return Policy::Parse(allow, deny).value().Allows(name, {Address::Parse(address).value(), 443}, /*is_own=*/false);
}

bool LooksUp(const Rules& allow, const std::string& name, const Rules& deny = {}) {
  return Policy::Parse(allow, deny).value().MatchName(name).has_value();
}

TEST(Rules, HaveTheseForms) {
  for (const char* rule : {"*", "*:443", "a", "A-b_c.Example.org.:65535", "*.org", "1e100.net", "192.0.2.1:1",
                           "0.0.0.0/0", "192.0.2.7/24:80", "::1", "::/0", "2001:db8::443", "[2001:db8::1]:443",
                           "[2001:db8::/32]:443", "[2001:db8::]/32:443", "2001:db8::/32:443", "::ffff:192.0.2.0/120"}) {
    EXPECT_OK(CheckRule(rule));
  }
  for (const char* rule :
       {"",        ".",          ":80",        "a:",         "a:0",          "a:65536",  "a:+1",      "a:080",
        "a:1:2",   "a..b",       ".a",         "a b",        " a",           "*.",       "**",        "*a.org",
        "a.*.org", "http://a",   "a/b",        "a@b",        "bücher.de",    "1.2.3",    "1.2.3.256", "010.0.0.1",
        "0x7f.1",  "0x7f000001", "2130706433", "*.1.2.3",    "1.2.3.4/33",   "1.2.3.4/", "::/129",    "[1.2.3.4]",
        "[a.org]", "[::1",       "[::]1",      "fe80::1%lo", "::ffff:0:0/95"}) {
    EXPECT_THAT(CheckRule(rule), IsBadInput("a rule is example.org")) << rule;
  }
  EXPECT_FALSE(CheckRule(std::string(64, 'a') + ".org").ok());
  EXPECT_FALSE(CheckRule(std::string("1.2.3.4\0x", 9)).ok());
  EXPECT_THAT(CheckRule("\x1b[2J"), IsBadInput(R"("\x1b[2J")"));
}

TEST(Policy, OpensAGuardedAddressOnlyToARuleThatNamesIt) {
  const Rules broad = {"*", "0.0.0.0/0", "0.0.0.0/1", "128.0.0.0/1", "::/0", "2000::/3", "64:ff9b::/96", "a.org"};
  const Rules blocks = {"10.0.0.0/8",  "100.64.0.0/10",  "172.16.0.0/12", "192.168.0.0/16", "fc00::/7",
                        "127.0.0.0/8", "169.254.0.0/16", "168.63.0.0/16", "fe80::/10",      "2002::/16"};
  const auto check = [&](bool by_block, bool by_itself, const Rules& addresses) {
    for (const std::string& address : addresses) {
      EXPECT_FALSE(Reaches(broad, address)) << address;
      EXPECT_FALSE(Reaches(broad, address, {}, "a.org")) << address;
      EXPECT_EQ(Reaches(blocks, address), by_block) << address;
      EXPECT_EQ(Reaches({address}, address), by_itself) << address;
    }
  };
  check(true, true,
        {"10.0.0.1", "100.127.0.1", "172.31.255.255", "192.168.1.1", "fd12::1", "::ffff:a00:1", "64:ff9b::a00:1"});
  check(false, true,
        {"127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "::127.0.0.1", "169.254.169.254",
         "::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe", "64:ff9b:1::1", "2002:a9fe:a9fe::", "2001:0:1::",
         "100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254", "fe80::1"});
  check(false, false, {"0.0.0.0", "0.1.2.3", "::", "::ffff:0.0.0.0", "224.0.0.1", "255.255.255.255", "ff02::1"});
  for (const char* address : {"9.255.255.255", "11.0.0.0", "172.32.0.0", "2001:db8::1", "64:ff9b::c000:201"}) {
    EXPECT_TRUE(Reaches({"*"}, address)) << address;
  }
}

TEST(Policy, LetsDenyOverrideAllow) {
  EXPECT_FALSE(Reaches({"192.0.2.1"}, "192.0.2.1", {"192.0.2.0/24:443"}));
  EXPECT_TRUE(Reaches({"192.0.2.1"}, "192.0.2.1", {"192.0.2.0/24:80", "::/0", "a.org"}));
  EXPECT_FALSE(Reaches({"a.org"}, "192.0.2.1", {"0.0.0.0/0"}, "a.org"));
  EXPECT_FALSE(Reaches({"*"}, "64:ff9b::c000:201", {"192.0.2.1"}));
  EXPECT_FALSE(Reaches({"*"}, "192.0.2.1", {"*.org:443"}, "a.org"));
  EXPECT_FALSE(Reaches({"10.0.0.1"}, "10.0.0.1", {"*"}));
  EXPECT_FALSE(Reaches({"127.0.0.1"}, "127.0.0.1", {"localhost"}));
  const Policy policy = Policy::Parse({"*"}, {"a.org"}).value();
  EXPECT_FALSE(policy.AllowsServerName("a.org", {*Address::Parse("192.0.2.1"), 443}, /*is_own=*/false));
}

TEST(Policy, LooksUpOnlyNamesThatCouldBeReached) {
  EXPECT_TRUE(LooksUp({"a.org"}, "a.org", {"a.org:80"}));
  EXPECT_FALSE(LooksUp({"a.org:80"}, "a.org", {"*:80"}));
  EXPECT_FALSE(LooksUp({"*"}, "b.a.org", {"*.a.org"}));
  EXPECT_FALSE(LooksUp({"*"}, "a.org", {"0.0.0.0/0", "::/0"}));
  EXPECT_FALSE(LooksUp({"192.0.2.0/24", "*.a.org", "b.org"}, "a.org"));
}

TEST(Range, AgreesWithArithmetic) {
  std::mt19937 random(1);
  for (int round = 0; round < 20'000; ++round) {
    const uint32_t base = random();
    const uint32_t other = base ^ static_cast<uint32_t>(random()) >> random() % 32;
    const int length = random() % 33;
    const Range range = Range::Parse(Address::V4(base).ToString() + '/' + std::to_string(length)).value();
    ASSERT_EQ(range.Contains(Address::V4(other)), uint64_t{base ^ other} >> (32 - length) == 0);
  }
}

}  // namespace
}  // namespace baton::egress
