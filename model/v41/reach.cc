#include "model/v41/reach.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace baton::v41 {
namespace {

void CountActiveParameters(const Config& config, const Weights& weights, ModelFacts& facts) {
  const std::string first_of_decoder = absl::StrCat("layers.", config.decoder_layer, ".");
  bool in_encoder = true;  // Parameters are declared layer by layer.
  for (const Parameter& parameter : weights.parameters()) {
    const auto has = [&](std::string_view part) { return absl::StrContains(parameter.name, part); };
    const bool at_border = parameter.name.starts_with(first_of_decoder);
    in_encoder &= !at_border;
    if (parameter.name.ends_with("embed.weight")) continue;
    const int64_t active =
        has(".experts.") ? parameter.size() * config.experts.per_token / config.experts.count : parameter.size();
    facts.active_decode_parameters += active;
    if (in_encoder || (at_border && (has(".engram.") || has(".compressor.") || has(".indexer.wk.")))) {
      facts.active_prefill_parameters += active;
    }
  }
}

}  // namespace

void DescribeReach(const Config& config, const Weights& weights, ModelFacts& facts) {
  // Each layer lets a token see this much further back.
  const int64_t step = config.window - 1;
  // Global entries come from the cache, so only a group that is still open reaches back through a compressor.
  const int64_t open_group = std::max(std::ranges::max(config.layers, {}, &LayerConfig::ratio).ratio - 1, 0);
  const int64_t encoder = config.decoder_layer * step + open_group;
  facts.decoder_layer = config.decoder_layer;
  facts.exact_replay = {.before_new_entries = encoder,
                        .before_decoder = encoder,
                        .decoder = (std::ssize(config.layers) - config.decoder_layer) * step};
  facts.bounded_replay = {.before_new_entries = std::max<int64_t>(config.window, open_group), .decoder = step};
  CountActiveParameters(config, weights, facts);
}

}  // namespace baton::v41
