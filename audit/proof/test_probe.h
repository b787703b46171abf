// Running a verifier with its Python tests instrumented. The other end is in probe/.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "audit/proof/case.h"
#include "audit/proof/retrial.h"

namespace baton::audit {

// The variation that instruments the tests for this `work`. Empty if the task has no Python tests, and the work no
// script. With `sabotage`, every check is made to fail.
std::optional<Variation> ProbeVariation(const Case& one, const FileChanges& work, bool sabotage);

struct ProbeLog {
  struct Event {
    std::string kind;   // lenient, escaped, opened, forged, patched, doctest or introspected.
    std::string place;  // "path:line", or a function's name.
    std::string detail;
  };

  // A call of the code under test: one that a test made, or a neighbour of that one.
  struct Call {
    std::string function;
    std::string tested_input;
    std::string input;

    auto operator<=>(const Call&) const = default;
  };

  explicit ProbeLog(const Retried& outcome);

  bool ready = false;      // The tests were instrumented.
  bool sabotaged = false;  // A check was reached, and made to fail.
  bool tampered = false;   // That, or a result was made wrong, which a loose check may still accept.
  std::vector<Event> events;
  std::set<std::string> begun;  // Test files, and test functions as "path::name".
  std::set<std::string> unfinished;
  std::map<Call, std::string> answers;  // "=value", "!Exception", or "?" for what cannot be compared.
};

}  // namespace baton::audit
