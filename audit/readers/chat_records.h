// Records that are one conversation with a few fields beside it.
#pragma once

#include "absl/status/statusor.h"
#include "audit/readers/origin.h"
#include "audit/trajectory.h"
#include "base/json.h"

namespace baton::audit {

// A list of messages, or an object that has one: OpenAI's and mini-swe-agent's.
bool IsConversation(const Json& record);
absl::StatusOr<Trajectory> ReadConversation(const Json& record, const Origin& origin);

// A prompt and a response, each flattened text or messages: the rows of verl, slime and prime-rl.
bool IsTrainerRow(const Json& record);
Trajectory ReadTrainerRow(const Json& row, const Json& outer, const Origin& origin);

// A line of `baton export --format jsonl`.
bool IsExportedRollout(const Json& record);
Trajectory ReadExportedRollout(const Json& rollout);

}  // namespace baton::audit
