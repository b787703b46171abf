#include "sandbox/vm/link/multiplexer.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <random>

namespace baton::vm {
namespace {

std::array<UniqueFd, 2> Pair() {
  int ends[2] = {-1, -1};
  ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends);
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

Multiplexer::State Turn(Multiplexer& side) {
  std::vector<pollfd> watches;
  side.AddWatches(watches);
  ::poll(watches.data(), watches.size(), 0);
  return side.Advance(watches);
}

std::string ReadWaiting(const UniqueFd& socket) {
  std::string bytes(1 << 20, '\0');
  bytes.resize(std::max<ssize_t>(::read(socket.get(), bytes.data(), bytes.size()), 0));
  return bytes;
}

class MultiplexerTest : public testing::Test {
 protected:
  MultiplexerTest() {
    Connect();
    near_.ReleaseWith(Wake{});
    far_.ReleaseWith(Wake{});
  }

  void Connect() {
    auto [one, other] = Pair();
    near_port_ = one.get();
    near_.SetPort(std::move(one));
    far_.SetPort(std::move(other));
  }

  // The ends that its users have.
  std::array<UniqueFd, 2> Open(int64_t stream) {
    auto [near_user, near_end] = Pair();
    auto [far_user, far_end] = Pair();
    near_.AddStream(stream, std::move(near_end));
    far_.AddStream(stream, std::move(far_end));
    return {std::move(near_user), std::move(far_user)};
  }

  void Settle(int turns = 4) {
    while (turns-- > 0) {
      ASSERT_EQ(Turn(near_), Multiplexer::State::kOpen);
      ASSERT_EQ(Turn(far_), Multiplexer::State::kOpen);
    }
  }

  std::vector<uint32_t> heard_;
  Multiplexer near_{64 << 10, [](const wire::Frame&) {}};
  Multiplexer far_{64 << 10, [this](const wire::Frame& frame) { heard_.push_back(frame.type); }};
  int near_port_ = -1;
};

TEST_F(MultiplexerTest, CarriesAnyBytesInOrderAcrossHoldsAndNewPorts) {
  std::mt19937 random(1);
  std::string sent(1 << 20, '\0');
  for (char& byte : sent) byte = static_cast<char>(random() % 2 == 0 ? random() : 0xc0 + random() % 32);
  auto [writer, reader] = Open(7);
  std::string received;
  for (size_t written = 0; received.size() < sent.size();) {
    const size_t size = std::min<size_t>(random() % 50'000, sent.size() - written);
    written += std::max<ssize_t>(::write(writer.get(), sent.data() + written, size), 0);
    Settle(1);
    if (random() % 3 == 0) received += ReadWaiting(reader);
    if (random() % 8 != 0) continue;
    near_.HoldAfter(Hold{});
    far_.HoldAfter(Held{});
    Settle(20);
    Connect();
    near_.ReleaseWith(Wake{});
    far_.ReleaseWith(Wake{});
  }
  EXPECT_TRUE(received == sent);
}

TEST_F(MultiplexerTest, AStreamThatNobodyReadsHoldsUpNoOther) {
  auto [flooder, unread] = Open(1);
  auto [writer, reader] = Open(2);
  const std::string flood(64 << 10, 'x');
  int64_t accepted = 0;
  for (int round = 0; round < 100; ++round, Settle(1)) {
    accepted += std::max<ssize_t>(::write(flooder.get(), flood.data(), flood.size()), 0);
  }
  EXPECT_LT(accepted, 2 << 20);
  ASSERT_EQ(::write(writer.get(), "hello", 5), 5);
  writer.Reset();
  Settle();
  EXPECT_EQ(ReadWaiting(reader), "hello");
  char byte = 0;
  EXPECT_EQ(::read(reader.get(), &byte, 1), 0);
}

TEST_F(MultiplexerTest, DropsAFrameThatWasCutShortAndUnderstandsTheNext) {
  Settle();
  const std::string half = "\xc0" + wire::ToFrame(Hold{1}).substr(0, 11) + "\xdb";
  ASSERT_EQ(::write(near_port_, half.data(), half.size()), std::ssize(half));
  near_.Send(Boot{});
  Settle();
  EXPECT_EQ(heard_, (std::vector{Wake::kType, Boot::kType}));
}

TEST_F(MultiplexerTest, RefusesAPeerThatIgnoresTheWindow) {
  auto [writer, unread] = Open(1);
  Multiplexer::State state = Multiplexer::State::kOpen;
  for (int frame = 0; frame < 100 && state == Multiplexer::State::kOpen; ++frame) {
    near_.Send(StreamData{1, std::string(StreamData::kMaxBytes, 'x')});
    Turn(near_);
    state = Turn(far_);
  }
  EXPECT_EQ(state, Multiplexer::State::kGarbled);
}

TEST_F(MultiplexerTest, RefusesAFrameWithoutEnd) {
  near_.Send(StreamData{1, std::string(200'000, 'x')});
  Turn(near_);
  Turn(far_);
  EXPECT_EQ(Turn(far_), Multiplexer::State::kGarbled);
}

}  // namespace
}  // namespace baton::vm
