#include "sandbox/network/dns.h"

#include <arpa/nameser.h>

#include "absl/strings/str_replace.h"
#include "sandbox/network/byte_reader.h"

namespace baton::network {
namespace {

constexpr uint32_t kReplyAndOpcodeBits = 0xf800;
constexpr uint32_t kRecursionDesired = 0x0100;
constexpr uint32_t kAuthoritativeReply = 0x8480;  // With recursion available.

std::string StartReply(const DnsQuery& query, uint32_t code, uint32_t answers) {
  ByteReader header(query.header_and_question);
  std::string reply(header.Bytes(2));
  const uint32_t flags = kAuthoritativeReply | (header.Number(2) & kRecursionDesired) | code;
  for (const uint32_t field : {flags, 1U, answers, 0U, 0U}) AppendNumber(reply, field, 2);
  return reply.append(query.header_and_question.substr(NS_HFIXEDSZ));
}

}  // namespace

std::optional<DnsQuery> DnsQuery::Parse(std::string_view packet) {
  ByteReader reader(packet);
  reader.Bytes(2);
  if ((reader.Number(2) & kReplyAndOpcodeBits) != 0 || reader.Number(2) != 1) return std::nullopt;
  reader.Bytes(6);
  DnsQuery query;
  size_t name_bytes = 1;
  for (std::string_view label; !(label = reader.Counted(1)).empty();) {
    name_bytes += 1 + label.size();
    // A longer label is a pointer, and a question has nothing before it to point at.
    if (label.size() > NS_MAXLABEL || name_bytes > NS_MAXCDNAME) return std::nullopt;
    if (!query.name.empty()) query.name += '.';
    query.name += absl::StrReplaceAll(label, {{".", "\\."}});
  }
  const uint32_t type = reader.Number(2);
  query.wants_ipv4 = reader.Number(2) == ns_c_in && type == ns_t_a;
  if (!reader.ok()) return std::nullopt;
  query.header_and_question = packet.substr(0, packet.size() - reader.rest().size());
  return query;
}

std::string DnsQuery::NoSuchName() const { return StartReply(*this, ns_r_nxdomain, 0); }

std::string DnsQuery::NoSuchRecord() const { return StartReply(*this, ns_r_noerror, 0); }

std::string DnsQuery::Answer(uint32_t ipv4) const {
  constexpr uint32_t kPointerToQuestion = 0xc000 | NS_HFIXEDSZ;
  constexpr uint32_t kSecondsToLive = 5;
  std::string reply = StartReply(*this, ns_r_noerror, 1);
  for (const uint32_t field : {kPointerToQuestion, uint32_t{ns_t_a}, uint32_t{ns_c_in}}) AppendNumber(reply, field, 2);
  AppendNumber(reply, kSecondsToLive, 4);
  AppendNumber(reply, NS_INADDRSZ, 2);
  AppendNumber(reply, ipv4, NS_INADDRSZ);
  return reply;
}

}  // namespace baton::network
