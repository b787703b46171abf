#include "base/egress/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <vector>

namespace baton::egress {
namespace {

constexpr int kMappedBits = 96;
constexpr int kExact = Address::kBits;
constexpr int kNever = Address::kBits + 1;

struct Block {
  Range range;
  int required_bits;
};

// The first that holds an address decides. The ranges for documentation lead nowhere, and count as public.
std::vector<Block> ListBlocks() {
  std::vector<Block> blocks;
  const auto add = [&](std::optional<int> required_bits, std::initializer_list<std::string_view> ranges) {
    for (const std::string_view text : ranges) {
      const Range range = *Range::Parse(text);
      blocks.push_back({range, required_bits.value_or(range.bits)});
    }
  };
  // Connecting to an unspecified address reaches the host itself.
  add(kNever, {"0.0.0.0/8", "224.0.0.0/4", "255.255.255.255", "::", "ff00::/8"});
  add(kExact, {"127.0.0.0/8", "169.254.0.0/16"});
  // The metadata services, outside the link-local range, of Alibaba, Azure, Oracle, AWS and Google.
  add(kExact, {"100.100.100.200", "168.63.129.16", "192.0.0.0/24", "fd00:c1::/32", "fd00:ec2::/32", "fd20:ce::254"});
  add(std::nullopt, {"10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "198.18.0.0/15", "240.0.0.0/4",
                     "fc00::/7", "fec0::/10"});
  add(kExact, {"2001::/23", "2002::/16"});  // Teredo and 6to4 carry IPv4 addresses.
  add(0, {"0.0.0.0/0", "2000::/3"});
  return blocks;
}

}  // namespace

std::optional<int> ParseDecimal(std::string_view text, int largest) {
  unsigned number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number > static_cast<unsigned>(largest) ||
      (text.size() > 1 && text[0] == '0')) {
    return std::nullopt;
  }
  return number;
}

std::optional<Address> Address::Parse(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const std::string terminated(text);
  if (in_addr v4{}; ::inet_pton(AF_INET, terminated.c_str(), &v4) == 1) return V4(ntohl(v4.s_addr));
  if (Address v6; ::inet_pton(AF_INET6, terminated.c_str(), v6.bytes.data()) == 1) return v6;
  return std::nullopt;
}

Address Address::V4(uint32_t number) {
  Address address;
  address.bytes[10] = address.bytes[11] = 0xff;
  for (int index = 15; index >= 12; --index, number >>= 8) address.bytes[index] = number & 0xff;
  return address;
}

uint32_t Address::v4() const { return uint32_t{bytes[12]} << 24 | bytes[13] << 16 | bytes[14] << 8 | bytes[15]; }

bool Address::is_v4() const { return *this == V4(v4()); }

bool Address::is_loopback() const {
  return is_v4() ? bytes[12] == IN_LOOPBACKNET : std::ranges::equal(bytes, in6addr_loopback.s6_addr);
}

std::string Address::ToString() const {
  char text[INET6_ADDRSTRLEN] = {};
  return ::inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes[is_v4() ? kMappedBits / 8 : 0], text, sizeof text);
}

std::string Endpoint::ToString() const {
  return (address.is_v4() ? address.ToString() : '[' + address.ToString() + ']') + ':' + std::to_string(port);
}

std::optional<Range> Range::Parse(std::string_view text) {
  const size_t slash = text.find('/');
  const std::optional<Address> base = Address::Parse(text.substr(0, slash));
  if (!base) return std::nullopt;
  if (slash == std::string_view::npos) return Range{*base};
  const int implied = text.find(':') == std::string_view::npos ? kMappedBits : 0;
  const std::optional<int> length = ParseDecimal(text.substr(slash + 1), Address::kBits - implied);
  if (!length || (base->is_v4() && implied + *length < kMappedBits)) return std::nullopt;
  return Range{*base, implied + *length};
}

bool Range::Contains(const Address& address) const {
  const int whole = bits / 8;
  if (address.is_v4() != base.is_v4() ||
      !std::equal(base.bytes.begin(), base.bytes.begin() + whole, address.bytes.begin()))
    return false;
  return bits % 8 == 0 || (base.bytes[whole] ^ address.bytes[whole]) >> (8 - bits % 8) == 0;
}

bool Range::is_whole_family() const { return bits == (base.is_v4() ? kMappedBits : 0); }

Address Translated(const Address& address) {
  static const Range kNat64 = *Range::Parse("64:ff9b::/96");
  return kNat64.Contains(address) ? Address::V4(address.v4()) : address;
}

int RequiredBits(const Address& address) {
  static const auto& blocks = *new std::vector(ListBlocks());
  const Address meant = Translated(address);
  const auto block = std::ranges::find_if(blocks, [&](const Block& one) { return one.range.Contains(meant); });
  return block == blocks.end() ? kExact : block->required_bits;
}

}  // namespace baton::egress
