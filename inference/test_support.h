// Models, requests and checks shared by the tests of the engine and of the worker.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "proto/worker.pb.h"

namespace baton {

class Model;

// Writes into `folder` the configuration of a tiny model with 50 tokens, to be loaded with random weights, and returns
// `folder`. `name` is "llama", "qwen3_moe", or a shape of V4.1: "v41_window_only", "v41_odd_ratios", "v41_pool" or
// "v41_draft".
std::filesystem::path WriteTestModel(const std::string& name, const std::filesystem::path& folder);

// At temperature 1, with the id as its seed.
proto::GenerateRequest MakeRequest(uint64_t id, const std::vector<int32_t>& tokens, int max_new_tokens);

// The request's tokens and then the sampled ones.
std::vector<int32_t> WholeSequence(const proto::GenerateRequest& request, const proto::GenerateChunk& result);

// Expects the tokens, log-probabilities and routing that one pass over the whole sequence gives, with no cache.
void ExpectMatchesWholePass(const Model& model, const proto::GenerateRequest& request,
                            const proto::GenerateChunk& result);

}  // namespace baton
