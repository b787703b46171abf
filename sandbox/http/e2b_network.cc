#include "sandbox/http/e2b_network.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace baton::sandbox::http {
namespace {

constexpr char kAnyPublicHost[] = "*";
constexpr size_t kMaxRules = 1000;

struct AddressBlock {
  static std::optional<AddressBlock> Parse(const std::string& text) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('/', 1));
    AddressBlock block{.family = absl::StrContains(text, ':') ? AF_INET6 : AF_INET};
    std::array<uint8_t, 16> bytes{};
    if (absl::StrContains(text, '\0') || ::inet_pton(block.family, parts.first.c_str(), bytes.data()) != 1) return {};
    const size_t most = block.family == AF_INET ? 32 : 128;
    size_t length = most;
    if (absl::StrContains(text, '/') && (!absl::SimpleAtoi(parts.second, &length) || length > most)) return {};
    for (size_t i = 0; i < length; ++i) block.bits += (bytes[i / 8] >> (7 - i % 8) & 1) != 0 ? '1' : '0';
    return block;
  }

  std::string Text() const {
    std::array<uint8_t, 16> bytes{};
    for (size_t i = 0; i < bits.size(); ++i) bytes[i / 8] |= (bits[i] - '0') << (7 - i % 8);
    std::array<char, INET6_ADDRSTRLEN> text{};
    return absl::StrCat(::inet_ntop(family, bytes.data(), text.data(), text.size()), "/", bits.size());
  }

  bool Contains(const AddressBlock& other) const { return family == other.family && other.bits.starts_with(bits); }

  int family = AF_INET;
  std::string bits;  // The prefix, in '0' and '1'.
};

// Denies all of `block` that is outside the `exceptions`. It gives up beyond kMaxRules.
void DenyExcept(const AddressBlock& block, const std::vector<AddressBlock>& exceptions, proto::Network& network) {
  if (static_cast<size_t>(network.deny_size()) > kMaxRules) return;
  std::vector<AddressBlock> inside;
  for (const AddressBlock& exception : exceptions) {
    if (exception.Contains(block)) return;
    if (block.Contains(exception)) inside.push_back(exception);
  }
  if (inside.empty()) return network.add_deny(block.Text());
  for (const char bit : {'0', '1'}) DenyExcept({block.family, block.bits + bit}, inside, network);
}

}  // namespace

absl::StatusOr<proto::Network> ToNetwork(const Fields& rules, bool allows_internet) {
  for (const char* name : {"rules", "egressProxy"}) {
    if (!rules.IsBlank(name)) return absl::UnimplementedError(absl::StrCat("network.", name, " is not supported"));
  }
  const std::vector<std::string> allow_out = rules.Texts("allowOut");
  const std::vector<std::string> deny_out = rules.Texts("denyOut");
  RETURN_IF_ERROR(rules.status());
  if (allow_out.size() + deny_out.size() > kMaxRules) return BadInput("there are over ", kMaxRules, " network rules");

  std::vector<AddressBlock> denied;
  for (const std::string& rule : deny_out) {
    const std::optional<AddressBlock> block = AddressBlock::Parse(rule);
    if (!block) return BadInput("denyOut takes addresses and CIDR blocks, not \"", rule.substr(0, 200), "\"");
    if (block->family == AF_INET && block->bits.empty()) allows_internet = false;
    denied.push_back(*block);
  }
  proto::Network network;
  std::vector<AddressBlock> allowed;
  bool allows_all = false;
  for (const std::string& rule : allow_out) {
    const std::optional<AddressBlock> block = AddressBlock::Parse(rule);
    if (block) allowed.push_back(*block);
    // To E2B, 0.0.0.0/0 is the whole internet, names included.
    if (rule == kAnyPublicHost || (block && block->bits.empty())) {
      allows_all = true;
    } else {
      network.add_allow(block ? block->Text() : rule);
    }
  }
  if (allows_internet || allows_all) network.add_allow(kAnyPublicHost);
  if (!allows_internet) return network;
  for (const AddressBlock& block : denied) DenyExcept(block, allowed, network);
  if (static_cast<size_t>(network.deny_size()) <= kMaxRules) return network;
  return BadInput("denyOut less allowOut comes to over ", kMaxRules, " blocks");
}

bool AllowsInternet(const proto::Network& network) { return std::ranges::count(network.allow(), kAnyPublicHost) > 0; }

Json DescribeNetwork(const proto::Network& network) {
  std::vector<std::string> allowed(network.allow().begin(), network.allow().end());
  std::vector<std::string> denied(network.deny().begin(), network.deny().end());
  if (std::erase(allowed, kAnyPublicHost) == 0) denied = {"0.0.0.0/0"};
  return {{"allowOut", allowed}, {"denyOut", denied}};
}

}  // namespace baton::sandbox::http
