#include "model/text/bpe.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <tuple>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "model/text/unicode.h"

namespace baton {
namespace {

// GPT-2's alphabet: a printable Latin-1 byte is spelled as itself, and the other 68 as U+0100 and up.
struct Alphabet {
  std::array<char32_t, 256> letters{};
  std::array<int, 256 + 68> bytes{};  // -1 for a character that is no letter.
};

constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  alphabet.bytes.fill(-1);
  char32_t spare = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    alphabet.letters[byte] = printable ? byte : spare++;
    alphabet.bytes[alphabet.letters[byte]] = byte;
  }
  return alphabet;
}();

std::string BytesToSpelling(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) {
    const char32_t letter = kAlphabet.letters[byte];
    if (letter >= 0x80) spelling += static_cast<char>(0xc0 | letter >> 6);
    spelling += static_cast<char>(letter >= 0x80 ? 0x80 | (letter & 0x3f) : letter);
  }
  return spelling;
}

absl::Status CheckSupported(const Json& model) {
  // Old files, such as GPT-2's, name no type.
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "without merges");
  if (type != "BPE") return BadInput("the model ", type, " is not supported; only byte-level BPE is");
  for (const char* option : {"dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json value = model.value(option, Json());
    const bool off = value.is_null() || value == false || value == 0 || value == Json("");
    if (!off) return BadInput("the BPE option ", option, " is not supported");
  }
  if (!model.at("vocab").is_object()) return BadInput("vocab must be an object");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int32_t> TokenIdFromJson(const Json& json) {
  if (json.is_number_unsigned() && json.get<uint64_t>() < kMaxVocabulary) return json.get<int32_t>();
  return BadInput("a token id must be an integer from 0 to ", kMaxVocabulary - 1, ", not ",
                  DumpJson(json).substr(0, 40));
}

std::string SpellingToBytes(std::string_view spelling) {
  std::string bytes;
  for (size_t offset = 0; offset < spelling.size();) {
    const char32_t letter = NextCodePoint(spelling, offset);
    if (letter >= kAlphabet.bytes.size() || kAlphabet.bytes[letter] < 0) return std::string(spelling);
    bytes += static_cast<char>(kAlphabet.bytes[letter]);
  }
  return bytes;
}

absl::StatusOr<Bpe> Bpe::FromJson(const Json& model) {
  RETURN_IF_ERROR(CheckSupported(model));
  Bpe bpe;
  for (const auto& [spelling, id] : model.at("vocab").get_ref<const Json::object_t&>()) {
    ASSIGN_OR_RETURN(bpe.ids_by_spelling_[spelling], TokenIdFromJson(id));
  }
  int32_t rank = 0;
  for (const Json& merge : model.at("merges")) RETURN_IF_ERROR(bpe.AddMerge(merge, rank++));
  for (int byte = 0; byte < 256; ++byte) {
    bpe.byte_ids_[byte] = bpe.Find(BytesToSpelling(std::string(1, static_cast<char>(byte))));
  }
  if (const Json unknown = model.value("unk_token", Json()); !unknown.is_null()) {
    bpe.unknown_id_ = bpe.Find(unknown.get<std::string>());
  }
  bpe.fuse_unknown_ = model.value("fuse_unk", false);
  bpe.ignore_merges_ = model.value("ignore_merges", false);
  return bpe;
}

int32_t Bpe::Find(std::string_view spelling) const {
  const auto found = ids_by_spelling_.find(spelling);
  return found == ids_by_spelling_.end() ? kNone : found->second;
}

absl::Status Bpe::AddMerge(const Json& json, int32_t rank) {
  using Halves = std::vector<std::string>;
  const Halves halves = json.is_string() ? Halves(absl::StrSplit(json.get<std::string>(), ' ')) : json.get<Halves>();
  if (halves.size() != 2) return BadInput("merge ", rank + 1, " is not a pair");
  const int32_t left = Find(halves[0]);
  const int32_t right = Find(halves[1]);
  const int32_t result = Find(halves[0] + halves[1]);
  if (left == kNone || right == kNone || result == kNone) {
    return BadInput("merge ", rank + 1, " (", halves[0], " ", halves[1],
                    ") needs a token that is not in the vocabulary");
  }
  merges_[{left, right}] = {rank, result};
  return absl::OkStatus();
}

void Bpe::EncodeBytes(std::string_view word, std::vector<int32_t>& ids) const {
  bool after_unknown = false;
  for (const unsigned char byte : word) {
    const bool unknown = byte_ids_[byte] == kNone;
    if (!unknown) {
      ids.push_back(byte_ids_[byte]);
    } else if (unknown_id_ != kNone && !(fuse_unknown_ && after_unknown)) {
      ids.push_back(unknown_id_);
    }
    after_unknown = unknown;
  }
}

void Bpe::Encode(std::string_view word, std::vector<int32_t>& ids) const {
  if (const int32_t whole = ignore_merges_ ? Find(BytesToSpelling(word)) : kNone; whole != kNone) {
    ids.push_back(whole);
    return;
  }
  std::vector<int32_t> symbols;
  symbols.reserve(word.size());
  EncodeBytes(word, symbols);
  MergeAll(symbols);
  ids.insert(ids.end(), symbols.begin(), symbols.end());
}

// The symbols form a linked list in which a merged pair lives on at its left position. The queue yields the lowest
// rank, leftmost first; an entry whose pair has since changed is skipped.
void Bpe::MergeAll(std::vector<int32_t>& symbols) const {
  const int64_t size = std::ssize(symbols);
  struct Links {
    int64_t previous;
    int64_t next;
  };
  std::vector<Links> links(size);
  for (int64_t i = 0; i < size; ++i) links[i] = {i - 1, i + 1};
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || links[left].next == size) return nullptr;
    const auto found = merges_.find(std::pair(symbols[left], symbols[links[left].next]));
    return found == merges_.end() ? nullptr : &found->second;
  };

  using Candidate = std::tuple<int32_t, int64_t, int32_t>;  // Rank, position, result.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto offer = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left, merge->result);
  };
  for (int64_t i = 0; i < size; ++i) offer(i);
  while (!queue.empty()) {
    const auto [rank, left, result] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->result != result) continue;
    const int64_t right = links[left].next;
    symbols[left] = result;
    symbols[right] = kNone;
    links[left].next = links[right].next;
    if (links[left].next < size) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  std::erase(symbols, kNone);
}

}  // namespace baton
