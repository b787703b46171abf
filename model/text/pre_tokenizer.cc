#include "model/text/pre_tokenizer.h"

#include <map>
#include <utility>

#include "base/status.h"

namespace baton {
namespace {

constexpr size_t kMaxSteps = 64;  // Each is a level of recursion.
constexpr char kGpt2Pattern[] = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

}  // namespace

absl::StatusOr<PreTokenizer> PreTokenizer::FromJson(const Json& tokenizer) {
  PreTokenizer result;
  RETURN_IF_ERROR(result.AddNormalizer(tokenizer.value("normalizer", Json())));
  RETURN_IF_ERROR(result.AddStep(tokenizer.value("pre_tokenizer", Json())));
  if (!result.byte_level_) return BadInput("there is no ByteLevel pre-tokenizer; only byte-level BPE is supported");
  return result;
}

absl::Status PreTokenizer::AddNormalizer(const Json& json) {
  if (json.is_null()) return absl::OkStatus();
  const std::string type = json.at("type");
  if (type == "Sequence") {
    for (const Json& member : json.at("normalizers")) RETURN_IF_ERROR(AddNormalizer(member));
    return absl::OkStatus();
  }
  const std::map<std::string, Normalization> forms = {{"NFC", Normalization::kNfc},
                                                      {"NFD", Normalization::kNfd},
                                                      {"NFKC", Normalization::kNfkc},
                                                      {"NFKD", Normalization::kNfkd},
                                                      {"Lowercase", Normalization::kLowercase}};
  if (!forms.contains(type)) return BadInput("the normalizer ", type, " is not supported");
  normalizations_.push_back(forms.at(type));
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddStep(const Json& json) {
  if (json.is_null()) return absl::OkStatus();
  const std::string type = json.at("type");
  if (type == "Sequence") {
    for (const Json& member : json.at("pretokenizers")) RETURN_IF_ERROR(AddStep(member));
    return absl::OkStatus();
  }
  if (byte_level_) return BadInput("the pre-tokenizer ", type, " is not supported after ByteLevel");
  if (steps_.size() == kMaxSteps) return BadInput("there are more than ", kMaxSteps, " pre-tokenizers");
  if (type == "Split") return AddSplit(json);
  Step step;
  if (type == "Digits") {
    ASSIGN_OR_RETURN(step.pattern, Regex::Compile(json.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"));
  } else if (type == "ByteLevel") {
    byte_level_ = true;
    step.prefix_space = json.value("add_prefix_space", true);
    if (json.value("use_regex", true)) {
      ASSIGN_OR_RETURN(step.pattern, Regex::Compile(kGpt2Pattern));
    }
  } else {
    return BadInput("the pre-tokenizer ", type, " is not supported");
  }
  steps_.push_back(std::move(step));
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddSplit(const Json& json) {
  Step step;
  const std::string behavior = json.at("behavior");
  if (behavior == "Removed") {
    step.keep_matches = json.value("invert", false);
    step.keep_gaps = !step.keep_matches;
  } else if (behavior != "Isolated") {
    return BadInput("the Split behavior ", behavior, " is not supported");
  }
  const Json& pattern = json.at("pattern");
  ASSIGN_OR_RETURN(step.pattern, pattern.contains("String") ? Regex::Literal(pattern.at("String").get<std::string>())
                                                            : Regex::Compile(pattern.at("Regex").get<std::string>()));
  steps_.push_back(std::move(step));
  return absl::OkStatus();
}

std::string PreTokenizer::Normalize(std::string_view text) const {
  std::string result(text);
  for (const Normalization form : normalizations_) result = baton::Normalize(result, form);
  return result;
}

void PreTokenizer::Apply(size_t step_index, std::string_view text, WordSink sink) const {
  if (text.empty()) return;
  if (step_index == steps_.size()) return sink(text);
  const Step& step = steps_[step_index];
  std::string spaced;
  if (step.prefix_space && text.front() != ' ') text = spaced = absl::StrCat(" ", text);
  size_t offset = 0;
  while (step.pattern && offset < text.size()) {
    const std::optional<Regex::Match> match = step.pattern->Find(text, offset);
    if (!match) break;
    if (step.keep_gaps) Apply(step_index + 1, text.substr(offset, match->begin - offset), sink);
    if (step.keep_matches) Apply(step_index + 1, text.substr(match->begin, match->end - match->begin), sink);
    offset = match->end;
  }
  if (step.keep_gaps) Apply(step_index + 1, text.substr(offset), sink);
}

}  // namespace baton
