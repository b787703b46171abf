// IP addresses and ranges, and which of them an allow-list must name before they can be reached.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace baton::egress {

// An IPv4 address is held in its IPv4-mapped form, so both spellings are one value.
struct Address {
  static constexpr int kBits = 128;

  // Dotted decimal with four parts and no leading zeros, or IPv6 without a zone.
  static std::optional<Address> Parse(std::string_view text);
  static Address V4(uint32_t number);

  bool is_v4() const;
  uint32_t v4() const;  // The last four bytes.
  bool is_loopback() const;
  std::string ToString() const;
  auto operator<=>(const Address&) const = default;

  std::array<uint8_t, 16> bytes{};
};

struct Endpoint {
  std::string ToString() const;  // "192.0.2.1:443" or "[2001:db8::1]:443".
  auto operator<=>(const Endpoint&) const = default;

  Address address;
  uint16_t port = 0;
};

struct Range {
  // An address, or an address and "/LENGTH". Bits beyond the length are ignored.
  static std::optional<Range> Parse(std::string_view text);

  // An IPv6 range holds no IPv4 address.
  bool Contains(const Address& address) const;
  bool is_whole_family() const;

  Address base;
  int bits = Address::kBits;  // Of the 128, for IPv4 too.
};

// The IPv4 address to which a NAT64 gateway would take it, by the well-known prefix; or else the address itself.
Address Translated(const Address& address);

// The fewest `bits` of a range that opens the address: 0 for a public one, those of its block for a private one, 128
// for loopback, link-local and metadata addresses, and more than that for what is no single host.
int RequiredBits(const Address& address);

// Digits alone, with no leading zero.
std::optional<int> ParseDecimal(std::string_view text, int largest);

}  // namespace baton::egress
