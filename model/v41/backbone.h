// The backbone of DeepSeek-V4.1-Flash.
#pragma once

#include <memory>

#include "model/architecture.h"
#include "model/facts.h"
#include "model/v41/config.h"
#include "model/weights.h"

namespace baton::v41 {

std::unique_ptr<Architecture> DeclareBackbone(Config config, bool exact_kv, Weights& weights, ModelFacts& facts);

}  // namespace baton::v41
