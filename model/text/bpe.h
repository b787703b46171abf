// The "model" of a tokenizer.json: a vocabulary and its merges.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton {

inline constexpr int32_t kMaxVocabulary = 1 << 22;

// InvalidArgument unless `json` is an integer in [0, kMaxVocabulary).
absl::StatusOr<int32_t> TokenIdFromJson(const Json& json);

// The bytes that a vocabulary's spelling stands for: " the" for "Ġthe".
std::string SpellingToBytes(std::string_view spelling);

class Bpe {
 public:
  // Throws Json::exception if a field is missing or has the wrong type.
  static absl::StatusOr<Bpe> FromJson(const Json& model);

  // Appends the tokens of one word, in O(n log n).
  void Encode(std::string_view word, std::vector<int32_t>& ids) const;

  // Appends a token for each byte. A byte that has none becomes the unknown token, or is dropped without one.
  void EncodeBytes(std::string_view word, std::vector<int32_t>& ids) const;

  const absl::flat_hash_map<std::string, int32_t>& ids_by_spelling() const { return ids_by_spelling_; }

 private:
  static constexpr int32_t kNone = -1;

  struct Merge {
    int32_t rank;
    int32_t result;
  };

  int32_t Find(std::string_view spelling) const;
  absl::Status AddMerge(const Json& json, int32_t rank);
  void MergeAll(std::vector<int32_t>& symbols) const;

  absl::flat_hash_map<std::string, int32_t> ids_by_spelling_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  std::array<int32_t, 256> byte_ids_{};
  int32_t unknown_id_ = kNone;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;  // A word that is in the vocabulary is one token, whatever the merges would make of it.
};

}  // namespace baton
