#include "sandbox/network/server_name.h"

#include "sandbox/network/byte_reader.h"

namespace baton::network {
namespace {

constexpr uint32_t kHandshakeRecord = 22;
constexpr uint32_t kFirstRecordType = 20;
constexpr uint32_t kLastRecordType = 24;
constexpr uint32_t kClientHello = 1;
constexpr uint32_t kServerNameExtension = 0;

ServerName ReadClientHello(ByteReader hello) {
  using enum ServerName::State;
  hello.Bytes(2 + 32);  // The version and the random number.
  hello.Counted(1);     // The session.
  hello.Counted(2);     // Cipher suites.
  hello.Counted(1);     // Compression methods.
  ByteReader extensions(hello.rest().empty() ? "" : hello.Counted(2));
  ServerName result{kAbsent};
  while (!extensions.rest().empty()) {
    const uint32_t type = extensions.Number(2);
    ByteReader extension(extensions.Counted(2));
    if (type != kServerNameExtension) continue;
    ByteReader names(extension.Counted(2));
    names.Bytes(1);
    const std::string_view name = names.Counted(2);
    if (result.state == kFound || !names.ok() || !names.rest().empty()) return {kMalformed};
    result = {kFound, std::string(name)};
  }
  return hello.ok() && extensions.ok() ? result : ServerName{kMalformed};
}

}  // namespace

ServerName ServerName::Find(std::string_view opening) {
  const uint32_t first = ByteReader(opening).Number(1);
  if (!opening.empty() && (first < kFirstRecordType || first > kLastRecordType)) return {State::kAbsent};
  std::string handshake;  // A message may be spread over any number of records.
  for (ByteReader records(opening.substr(0, kMaxClientHelloBytes)); !records.rest().empty();) {
    if (records.Number(1) != kHandshakeRecord) return {State::kMalformed};
    records.Bytes(2);
    handshake += records.Counted(2);
    ByteReader message(handshake);
    const uint32_t type = message.Number(1);
    const std::string_view hello = message.Counted(3);
    if (message.ok()) return type == kClientHello ? ReadClientHello(ByteReader(hello)) : ServerName{State::kMalformed};
  }
  return {opening.size() < kMaxClientHelloBytes ? State::kIncomplete : State::kMalformed};
}

}  // namespace baton::network
