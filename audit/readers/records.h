// Recognises a record's format by its fields.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "audit/readers/origin.h"
#include "audit/trajectory.h"
#include "base/json.h"

namespace baton::audit {

// How many of its first members are kept of an object around records. Its labels are few, and each record looks at
// them.
inline constexpr ptrdiff_t kMostOuterMembers = 64;

bool IsLogRecord(const Json& record);

// Whether an object's member of this name usually holds an array of records.
bool IsCollectionKey(std::string_view key);

// Delivers the trajectories of a record, or of the records that it wraps, with no `file` and perhaps no `id`. `outer`
// is null or the object that holds it. NotFound: it is no log. InvalidArgument: it is one, and some of it is unusable.
absl::Status ReadRecord(Json& record, const Json& outer, const Origin& origin,
                        absl::FunctionRef<void(Trajectory)> deliver);

}  // namespace baton::audit
