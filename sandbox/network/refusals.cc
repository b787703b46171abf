#include "sandbox/network/refusals.h"

#include <utility>

#include "base/egress/rules.h"
#include "proto/sandbox.pb.h"

namespace baton::network {
namespace {

constexpr size_t kListedDestinations = 128;

}  // namespace

void Refusals::NoteRefused(const std::string& destination) {
  if (refused_.size() < kListedDestinations || refused_.contains(destination)) {
    ++refused_[destination];
  } else {
    overflowed_ = true;
  }
}

void Refusals::NoteAllowed(const egress::Endpoint& endpoint) {
  if (allowed_.size() < kListedDestinations) allowed_.insert(endpoint);
}

void Refusals::Amend(proto::Evidence& evidence, absl::FunctionRef<bool(const egress::Endpoint&)> is_allowed) {
  google::protobuf::RepeatedPtrField<proto::Evidence::Connection> tried;
  tried.Swap(evidence.mutable_refused_connections());
  std::map<std::string, int64_t> unlisted = refused_;
  size_t judged = 0;  // An honest guest lists no more than the bound.
  for (proto::Evidence::Connection& connection : tried) {
    const absl::StatusOr<egress::Rule> spelled = egress::ParseRule(connection.address());
    if (spelled.ok() && spelled->kind == egress::Rule::Kind::kRange && ++judged <= kListedDestinations) {
      const egress::Endpoint endpoint{spelled->range.base, spelled->port};
      const std::string destination = endpoint.ToString();
      if (!refused_.contains(destination) && (allowed_.contains(endpoint) || is_allowed(endpoint))) continue;
      unlisted.erase(destination);
    }
    *evidence.add_refused_connections() = std::move(connection);
  }
  for (const auto& [destination, count] : unlisted) {
    proto::Evidence::Connection& connection = *evidence.add_refused_connections();
    connection.set_address(destination);
    connection.set_count(count);
  }
  if (overflowed_) evidence.add_gaps("Too many different names and addresses were refused to list them all.");
  if (lost_earlier_) evidence.add_gaps("The node restarted, and names that it had refused may be missing.");
  *this = {};
}

}  // namespace baton::network
