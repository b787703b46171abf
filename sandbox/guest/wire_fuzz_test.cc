// Any bytes as a stream of frames, and each frame as every message that a node, a guest or a session reads.
#include <sys/socket.h>

#include <cstdio>
#include <cstdlib>
#include <set>

#include "sandbox/guest/protocol.h"
#include "sandbox/guest/relay_protocol.h"
#include "sandbox/guest/session/protocol.h"
#include "sandbox/guest/shell_state.h"
#include "sandbox/guest/wire.h"
#include "tools/fuzz/fuzz.h"

namespace baton::guest {
namespace {

using namespace session;
using namespace std::string_literals;

using Messages =
    std::tuple<Done, Configure, ChangeFile, Sync, RunScript, RunProgram, Output, Observation, Outcome, Attach,
               GuardFolders, Failure, StartProcess, Started, Printed, Ended, ReachProcess, Control, ListProcesses,
               OpenSession, Piece, FileFacts, UseFile, Noticed, WarmUp, RunStage, OpenRelay, RelayOpened, MeetClient>;

void ForEachMessage(const auto& use) {
  std::apply([&](const auto&... message) { (use(message), ...); }, Messages());
}

void Require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "It is not true that %s.\n", what);
  std::abort();
}

void Decode(const wire::Frame& frame) {
  ForEachMessage([&]<typename Message>(const Message&) {
    if (frame.type != Message::kType) return;
    std::optional<Message> message = frame.As<Message>();
    if (!message) return;
    const wire::Frame again{frame.type, wire::Encode(*message)};
    Require(again.body.size() == frame.body.size(), "a message accounts for its whole frame");
    Require(again.As<Message>().value().Fields() == message->Fields(), "a message survives encoding");
    if constexpr (std::is_same_v<Message, Outcome>) {
      for (const std::string& observation : message->observations) Decode({Observation::kType, observation});
    }
  });
}

// The bytes arrive a few at a time, as the reader asks for them.
void ReadAsStream(std::string_view bytes) {
  int ends[2];
  Require(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "there is a socket");
  wire::Channel reader{UniqueFd(ends[0])};
  UniqueFd writer(ends[1]);
  std::string_view unsent = bytes;
  const wire::Channel::Waiter send_more = [&](int, short) {
    const std::string_view piece = unsent.substr(0, 1 + unsent.size() * 7 % 200);
    Require(::write(writer.get(), piece.data(), piece.size()) == std::ssize(piece), "the socket takes a piece");
    unsent.remove_prefix(piece.size());
    if (unsent.empty()) writer.Reset();
    return true;
  };
  while (const std::optional<wire::Frame> frame = reader.Receive(send_more)) {
    const std::string framed = wire::ToFrame(frame->type, frame->body);
    Require(bytes.starts_with(framed), "frames are the stream's bytes, in order");
    bytes.remove_prefix(framed.size());
    Decode(*frame);
  }
}

template <typename Field>
void Fill(Field& field) {
  if constexpr (std::is_same_v<Field, std::string>) {
    field = "text";
  } else if constexpr (std::is_same_v<Field, std::vector<std::string>>) {
    field = {"", wire::Encode(Observation{.subject = "/a", .arguments = {"b"}})};
  } else {
    field = static_cast<Field>(1);
  }
}

}  // namespace
}  // namespace baton::guest

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  baton::guest::ReadAsStream(bytes);
  baton::guest::ParseReport(bytes, {"A=1", "B=2"});  // The one thing that the agent itself writes to the guest.
  return 0;
}

std::vector<std::string> FuzzSeeds() {
  using namespace baton::guest;
  std::vector<std::string> seeds = {
      "3\0/tmp\0"
      "0077\ndeclare -- A=\"x\\\"\"\ndeclare -x B=$'\\'\\n'\ndeclare -r SHELLOPTS=\"errexit:pipefail\"\n\0f () { :; }\n\0"s};
  std::set<uint32_t> types;
  ForEachMessage([&]<typename Message>(const Message&) {
    Message message;
    Require(types.insert(Message::kType).second, "each message has a type of its own");
    const std::string empty = baton::wire::ToFrame(message);
    std::apply([](auto&... field) { (Fill(field), ...); }, message.Fields());
    seeds.push_back(baton::wire::ToFrame(message) + empty);
  });
  return seeds;
}
