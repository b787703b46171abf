// The data in a Python pickle, which is what torch.save writes. Nothing in it is imported, called or run.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton::audit {

inline constexpr size_t kMaxPickleBytes = size_t{1} << 30;

// Protocols 2 to 5. Tuples and sets become arrays, and an instance becomes its attributes. Bytes, and whatever only a
// call could build (tensors, NumPy values), become null. Long lists of numbers, which are token ids, are left short.
absl::StatusOr<Json> Unpickle(std::string_view pickle);

}  // namespace baton::audit
