#include "model/v41/ngram_hash.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/numeric/int128.h"
#include "base/text.h"

namespace baton::v41 {
namespace {

// NFKD without the combining marks.
std::vector<int32_t> BaseCharacters(std::string_view text) {
  const auto decompose = [&](std::vector<int32_t>& out) {
    return utf8proc_decompose(
        reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), out.data(), std::ssize(out),
        static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_STRIPMARK));
  };
  std::vector<int32_t> characters(text.size() + 1);
  const int64_t size = decompose(characters);
  CHECK_GE(size, 0) << "the text is not UTF-8";
  const bool fitted = size <= std::ssize(characters);
  characters.resize(size);
  if (!fitted) decompose(characters);
  return characters;
}

bool IsWhitespace(int32_t c) {
  const utf8proc_category_t category = utf8proc_category(c);
  return (c >= '\t' && c <= '\r') || c == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

// The four words that NumPy's SeedSequence derives from a 32-bit seed.
std::array<uint64_t, 4> SeedWords(uint32_t seed) {
  const auto fold = [](uint32_t value) { return value ^ (value >> 16); };
  uint32_t state = 0x43b0d7e5;
  const auto hash = [&](uint32_t value, uint32_t multiplier) {
    value ^= state;
    state *= multiplier;
    return fold(value * state);
  };
  std::array<uint32_t, 4> pool = {seed, 0, 0, 0};
  for (uint32_t& word : pool) word = hash(word, 0x931e8875);
  for (int from = 0; from < 4; ++from) {
    for (int to = 0; to < 4; ++to) {
      if (to != from) pool[to] = fold(0xca01f9dd * pool[to] - 0x4973f715 * hash(pool[from], 0x931e8875));
    }
  }
  state = 0x8b51f9dd;
  std::array<uint64_t, 4> words = {};
  for (int i = 0; i < 8; ++i) words[i / 2] |= uint64_t{hash(pool[i % 4], 0x58f38ded)} << (32 * (i % 2));
  return words;
}

class Pcg64 {
 public:
  explicit Pcg64(const std::array<uint64_t, 4>& seed)
      : increment_(2 * absl::MakeUint128(seed[2], seed[3]) + 1),
        state_((increment_ + absl::MakeUint128(seed[0], seed[1])) * kMultiplier + increment_) {}

  // Uniform in [0, bound), by Lemire's method.
  uint64_t Below(uint64_t bound) {
    while (true) {
      state_ = state_ * kMultiplier + increment_;
      const uint64_t high = absl::Uint128High64(state_);
      const uint64_t bits = std::rotr(high ^ absl::Uint128Low64(state_), static_cast<int>(high >> 58));
      const absl::uint128 product = absl::uint128(bits) * bound;
      if (absl::Uint128Low64(product) >= -bound % bound) return absl::Uint128High64(product);
    }
  }

 private:
  static constexpr absl::uint128 kMultiplier = absl::MakeUint128(0x2360ed051fc65da4, 0x4385df649fccf645);

  absl::uint128 increment_;
  absl::uint128 state_;
};

}  // namespace

std::string FoldText(std::string_view text) {
  std::vector<int32_t> characters;
  for (const int32_t c : BaseCharacters(text)) {
    const bool blank = c == ' ' || c == '\t' || c == '\r' || c == '\n';
    if (blank && !characters.empty() && characters.back() == ' ') continue;
    characters.push_back(blank ? ' ' : utf8proc_tolower(c));
  }
  if (characters == std::vector<int32_t>{' '}) return " ";
  while (!characters.empty() && IsWhitespace(characters.back())) characters.pop_back();
  characters.erase(characters.begin(), std::ranges::find_if_not(characters, IsWhitespace));

  std::string folded;
  for (const int32_t c : characters) {
    std::array<uint8_t, 4> bytes = {};
    folded.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(c, bytes.data()));
  }
  return folded.empty() ? std::string(text) : folded;
}

std::vector<int32_t> CompressVocabulary(const Tokenizer& tokenizer) {
  absl::flat_hash_map<std::string, int32_t> numbers;
  std::vector<int32_t> compressed;
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    const std::string text = ToValidUtf8(tokenizer.Bytes(id));
    const bool whole_characters = text.find("\uFFFD") == std::string::npos;
    const std::string key = whole_characters ? FoldText(text) : std::string(tokenizer.Spelling(id));
    compressed.push_back(numbers.try_emplace(key, static_cast<int32_t>(numbers.size())).first->second);
  }
  return compressed;
}

std::vector<uint64_t> HashMultipliers(int layer, int count, int compressed_vocab_size) {
  Pcg64 generator(SeedWords(10007 * layer));
  const uint64_t bound = std::numeric_limits<int64_t>::max() / compressed_vocab_size / 2;
  std::vector<uint64_t> multipliers(count);
  std::ranges::generate(multipliers, [&] { return 2 * generator.Below(bound) + 1; });
  return multipliers;
}

void AppendTableRows(std::span<const int32_t> history, std::span<const uint64_t> multipliers,
                     std::span<const int> primes, std::vector<int32_t>& rows) {
  const size_t heads = primes.size() / (history.size() - 1);
  uint64_t hash = history[0] * multipliers[0];
  int32_t offset = 0;
  for (size_t distance = 1; distance < history.size(); ++distance) {
    hash ^= history[distance] * multipliers[distance];
    for (const int prime : primes.subspan((distance - 1) * heads, heads)) {
      rows.push_back(offset + static_cast<int32_t>(hash % prime));
      offset += prime;
    }
  }
}

}  // namespace baton::v41
