// The parts of `baton bench cache`, and what they share.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "inference/engine.h"
#include "model/model.h"
#include "tools/bench/report.h"

namespace baton::cache_bench {

using Rows = absl::StatusOr<std::vector<BenchRow>>;

Rows Prefill(int shorten);
Rows Resume(int shorten);
Rows Long(int shorten);
Rows Million(int shorten);
Rows Training(int shorten);

// A V4.1 with random weights. `shape` is the fields of its configuration that the parts' models do not share.
absl::StatusOr<std::unique_ptr<Model>> RandomModel(const Json& shape);

// Greedy, with a prompt that depends on its length only in where it ends.
proto::GenerateRequest RandomRequest(const Model& model, int prompt_tokens, int new_tokens);

// Steps the engine until its one request has a token, and returns the seconds that took.
absl::StatusOr<double> SecondsToNextToken(Engine& engine, proto::GenerateChunk* chunk = nullptr);

}  // namespace baton::cache_bench
