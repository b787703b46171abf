// Which rows of an Engram table a token reads.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/tokenizer.h"

namespace baton::v41 {

// What is left of valid UTF-8 without compatibility forms, accents, case and surplus whitespace. Text of which nothing
// would be left stays as it is.
std::string FoldText(std::string_view text);

// Numbers the tokens so that those that fold to the same text share a number, in order of first appearance.
std::vector<int32_t> CompressVocabulary(const Tokenizer& tokenizer);

// The odd multipliers of a layer's hash, one for each distance. They are what NumPy's default generator gives.
std::vector<uint64_t> HashMultipliers(int layer, int count, int compressed_vocab_size);

// Appends a row for each of `primes`, which are ordered by n-gram size (from 2) and then by head. `history` holds the
// compressed ids of a token and of those before it, nearest first, one for each multiplier.
void AppendTableRows(std::span<const int32_t> history, std::span<const uint64_t> multipliers,
                     std::span<const int> primes, std::vector<int32_t>& rows);

}  // namespace baton::v41
