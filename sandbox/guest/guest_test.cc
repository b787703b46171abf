// The parts of the guest that need no sandbox.
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <random>

#include "sandbox/guest/bounded_output.h"
#include "sandbox/guest/files.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest/shell_state.h"
#include "sandbox/guest/wire.h"

namespace baton::guest {
namespace {

using namespace std::string_literals;

std::string RandomText(std::mt19937& random, std::string_view alphabet, size_t longest) {
  std::string text(random() % (longest + 1), ' ');
  for (char& c : text) c = alphabet[random() % alphabet.size()];
  return text;
}

TEST(WireTest, DecodesExactlyWhatWasEncodedAndSurvivesDamage) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    Outcome sent{.exit_code = -round, .output = RandomText(random, "ab\0"s, 20), .crashed = round % 2 == 0};
    sent.file_paths.resize(random() % 3, RandomText(random, "xy", 4));
    wire::Frame frame{.type = Outcome::kType, .body = wire::Encode(sent)};
    ASSERT_TRUE(frame.As<Outcome>().value().Fields() == sent.Fields());
    EXPECT_FALSE(frame.As<Done>());
    EXPECT_FALSE((wire::Frame{frame.type, frame.body.substr(0, random() % frame.body.size())}.As<Outcome>()));
    EXPECT_FALSE((wire::Frame{frame.type, frame.body + 'x'}.As<Outcome>()));
    frame.body[random() % frame.body.size()] = static_cast<char>(random());
    EXPECT_LE(frame.As<Outcome>().value_or(Outcome()).output.size(), frame.body.size());
  }
}

TEST(WireTest, RefusesOversizedAndUnfinishedFrames) {
  for (const std::string& bytes : {"\xff\xff\xff\xff\1\0\0\0"s, "\x10\0\0\0\1\0\0\0short"s}) {
    int ends[2];
    ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    wire::Channel channel{UniqueFd(ends[0])};
    const UniqueFd peer(ends[1]);
    ASSERT_TRUE(WriteBytes(peer.get(), bytes));
    EXPECT_FALSE(channel.Receive([](int, short) { return false; }));
  }
}

TEST(BoundedOutputTest, MatchesCuttingTheWholeText) {
  std::mt19937 random(2);
  for (int round = 0; round < 2000; ++round) {
    const size_t limit = random() % 30;
    BoundedOutput output(limit);
    std::string whole;
    for (int pieces = random() % 6; pieces > 0; --pieces) {
      const std::string piece = RandomText(random, "abcdefg", 25);
      output.Append(piece);
      whole += piece;
    }
    if (whole.size() > limit) {
      const size_t cut = whole.size() - limit;
      whole.replace((limit + 1) / 2, cut, "\n[... " + std::to_string(cut) + " bytes omitted ...]\n");
    }
    ASSERT_EQ(output.Text(), whole);
  }
}

TEST(ShellStateTest, KeepsOnlyWhatDiffersFromANewShell) {
  // Bash 5.1 prints a newline as it is, and 5.2 as $'\n'.
  const std::string report =
      "3\0/tmp\0"
      "0077\ndeclare -- A=\"x\\\"\ndeclare -- _=y\"\ndeclare -- B=$'\\'\\n'\n"
      "declare -i RANDOM=\"1\"\ndeclare -x SAME=\"\\$1\"\ndeclare -x CHANGED=\"2\"\n"
      "declare -r SHELLOPTS=\"errexit:hashall:pipefail\"\n\0f () { :; }\n\0"s;
  const ShellReport parsed = ParseReport(report, {"CHANGED=1", "GONE=1", "SAME=$1"});
  EXPECT_EQ(parsed.exit_code, 3);
  EXPECT_EQ(parsed.state.value().folder, "/tmp");
  EXPECT_EQ(parsed.state.value().variables,
            "umask 0077\ndeclare -- A=\"x\\\"\ndeclare -- _=y\"\ndeclare -- B=$'\\'\\n'\nunset CHANGED\n"
            "declare -x CHANGED=\"2\"\nunset GONE\nset -o pipefail\nf () { :; }\n");
  EXPECT_FALSE(ParseReport(report.substr(0, report.size() - 1), {}).state);
}

TEST(ShellStateTest, SurvivesAnyReport) {
  std::mt19937 random(3);
  for (int round = 0; round < 5000; ++round) {
    const std::string garbage = RandomText(random, "a =\"'\\\n:", 40);
    EXPECT_EQ(ParseReport("1\0/\0"s + garbage + "\0\0"s, {"a=b"}).state.value().folder, "/");
  }
}

}  // namespace
}  // namespace baton::guest
