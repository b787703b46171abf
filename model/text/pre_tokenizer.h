// The "normalizer" and "pre_tokenizer" of a tokenizer.json: what happens to text before BPE.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json.h"
#include "model/text/regex.h"
#include "model/text/unicode.h"

namespace baton {

// All text must be valid UTF-8.
class PreTokenizer {
 public:
  using WordSink = absl::FunctionRef<void(std::string_view)>;

  // Throws Json::exception if a field is missing or has the wrong type.
  static absl::StatusOr<PreTokenizer> FromJson(const Json& tokenizer);

  std::string Normalize(std::string_view text) const;

  // Cuts normalised text into words, within which BPE merges.
  void ForEachWord(std::string_view text, WordSink sink) const { Apply(0, text, sink); }

 private:
  struct Step {
    std::optional<Regex> pattern;  // Absent: the text stays whole.
    bool keep_matches = true;
    bool keep_gaps = true;
    bool prefix_space = false;
  };

  absl::Status AddNormalizer(const Json& json);
  absl::Status AddStep(const Json& json);
  absl::Status AddSplit(const Json& json);
  void Apply(size_t step_index, std::string_view text, WordSink sink) const;

  std::vector<Normalization> normalizations_;
  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace baton
