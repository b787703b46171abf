// What one sandbox's relay has refused and allowed, for its evidence.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "base/egress/address.h"

namespace baton::proto {
class Evidence;
}

namespace baton::network {

// Bounded, since nobody may ever read it.
class Refusals {
 public:
  // `destination` is spelled as Evidence.Connection has it.
  void NoteRefused(const std::string& destination);
  void NoteAllowed(const egress::Endpoint& endpoint);
  void NoteEarlierLoss() { lost_earlier_ = true; }

  // The guest lists every outside address that a program tried. This strikes out those that were allowed, adds what
  // only the relay knows, and starts afresh. `is_allowed` judges those that the relay has not met.
  void Amend(proto::Evidence& evidence, absl::FunctionRef<bool(const egress::Endpoint&)> is_allowed);

 private:
  std::map<std::string, int64_t> refused_;
  std::set<egress::Endpoint> allowed_;
  bool overflowed_ = false;
  bool lost_earlier_ = false;
};

}  // namespace baton::network
