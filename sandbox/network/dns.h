// The little of RFC 1035 that a sandbox's name server needs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace baton::network {

struct DnsQuery {
  // Empty unless it is a standard query with one question. Safe on any bytes, which must outlive the result.
  static std::optional<DnsQuery> Parse(std::string_view packet);

  std::string NoSuchName() const;
  std::string NoSuchRecord() const;
  std::string Answer(uint32_t ipv4) const;

  std::string name;  // Not checked. A dot within a label is spelled "\.".
  bool wants_ipv4 = false;
  std::string_view header_and_question;
};

}  // namespace baton::network
