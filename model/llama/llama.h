#pragma once

#include <memory>

#include "model/architecture.h"
#include "model/facts.h"
#include "model/llama/config.h"
#include "model/weights.h"

namespace baton {

std::unique_ptr<Architecture> DeclareLlama(const LlamaConfig& config, Weights& weights, ModelFacts& facts);

}  // namespace baton
