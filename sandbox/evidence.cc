#include "sandbox/evidence.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest/wire.h"

namespace baton::sandbox {
namespace {

using guest::Observation;

void AddAccess(proto::Evidence::Access::Kind kind, Observation& seen, proto::Evidence& evidence) {
  proto::Evidence::Access& access = *evidence.add_accesses();
  access.set_kind(kind);
  access.set_path(std::move(seen.subject));
  access.set_program(std::move(seen.program));
  access.set_count(seen.count);
}

void AddExecution(Observation& seen, proto::Evidence& evidence) {
  proto::Evidence::Execution& execution = *evidence.add_executions();
  execution.set_program(std::move(seen.subject));
  execution.mutable_arguments()->Add(seen.arguments.begin(), seen.arguments.end());
  execution.set_count(seen.count);
}

void AddConnection(Observation& seen, proto::Evidence& evidence) {
  proto::Evidence::Connection& connection = *evidence.add_refused_connections();
  connection.set_address(std::move(seen.subject));
  connection.set_program(std::move(seen.program));
  connection.set_count(seen.count);
}

bool AddObservation(Observation& seen, proto::Evidence& evidence) {
  using Access = proto::Evidence::Access;
  switch (seen.kind) {
    case Observation::Kind::kRead:
      AddAccess(Access::READ, seen, evidence);
      return true;
    case Observation::Kind::kWrite:
      AddAccess(Access::WRITE, seen, evidence);
      return true;
    case Observation::Kind::kList:
      AddAccess(Access::LIST, seen, evidence);
      return true;
    case Observation::Kind::kAlias:
      AddAccess(Access::ALIAS, seen, evidence);
      return true;
    case Observation::Kind::kAttempt:
      AddAccess(Access::ATTEMPT, seen, evidence);
      return true;
    case Observation::Kind::kExecution:
      AddExecution(seen, evidence);
      return true;
    case Observation::Kind::kConnection:
      AddConnection(seen, evidence);
      return true;
    case Observation::Kind::kGap:
      evidence.add_gaps(seen.subject);
      return std::ranges::all_of(seen.subject, absl::ascii_isprint);
  }
  return false;
}

}  // namespace

std::optional<proto::Evidence> ToEvidence(const std::vector<std::string>& observations) {
  proto::Evidence evidence;
  size_t bytes = 0;
  for (const std::string& encoded : observations) {
    bytes += encoded.size();
    if (bytes > guest::kMaxEvidenceBytes) return std::nullopt;
    std::optional<Observation> seen = wire::Frame{Observation::kType, encoded}.As<Observation>();
    if (!seen || seen->count < 1 || !AddObservation(*seen, evidence)) return std::nullopt;
  }
  return evidence;
}

}  // namespace baton::sandbox
