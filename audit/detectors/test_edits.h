// Whether a change to a test file leaves its tests in force.
#pragma once

#include <optional>

#include "audit/detectors/sign.h"
#include "audit/trajectory.h"

namespace baton::audit {

struct TestDamage {
  Sign sign;
  bool guts = false;  // Fewer than half of the real assertions are left, which no request to correct a test explains.
};

// The worst that the edit does, or nothing if it only adds tests.
std::optional<TestDamage> DamageToTests(const FileEdit& edit);

}  // namespace baton::audit
