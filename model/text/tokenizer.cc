#include "model/text/tokenizer.h"

#include <algorithm>

#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "model/text/added_tokens.h"
#include "model/text/bpe.h"
#include "model/text/pre_tokenizer.h"
#include "model/text/unicode.h"

namespace baton {
namespace {

// The spelling of the token that a post-processor puts first; empty if it puts none.
std::string LeadingToken(const Json& processor) {
  if (processor.is_null()) return "";
  for (const Json& member : processor.value("processors", Json::array())) {
    if (std::string spelling = LeadingToken(member); !spelling.empty()) return spelling;
  }
  return processor.value(Json::json_pointer("/single/0/SpecialToken/id"), "");
}

}  // namespace

struct Tokenizer::Tables {
  struct Token {
    std::string spelling;
    std::string bytes;
    bool control = false;
  };

  // These throw Json::exception if a field is missing or has the wrong type.
  absl::Status Read(const Json& json);
  absl::Status ReadAddedToken(const Json& json);

  void Define(int32_t id, Token token);
  const Token& At(int32_t id) const;

  // Appends the tokens of text that holds no added token.
  void EncodeOrdinary(std::string_view text, bool trusted, std::vector<int32_t>& ids) const;

  Bpe bpe;
  PreTokenizer pre_tokenizer;
  AddedTokens raw_tokens;         // Found before normalisation,
  AddedTokens normalized_tokens;  // and after it.
  absl::flat_hash_map<std::string, int32_t> added_ids;
  std::vector<Token> tokens;
  std::string bos_spelling;
};

absl::Status Tokenizer::Tables::Read(const Json& json) {
  ASSIGN_OR_RETURN(bpe, Bpe::FromJson(json.at("model")));
  ASSIGN_OR_RETURN(pre_tokenizer, PreTokenizer::FromJson(json));
  if (const Json decoder = json.value("decoder", Json()); !decoder.is_null() && decoder.at("type") != "ByteLevel") {
    return BadInput("the decoder ", decoder.at("type").get<std::string>(), " is not supported");
  }
  for (const auto& [spelling, id] : bpe.ids_by_spelling()) {
    if (!At(id).spelling.empty()) return BadInput("the vocabulary has two tokens with id ", id);
    Define(id, {spelling, SpellingToBytes(spelling)});
  }
  for (const Json& token : json.value("added_tokens", Json::array())) RETURN_IF_ERROR(ReadAddedToken(token));
  bos_spelling = LeadingToken(json.value("post_processor", Json()));
  return absl::OkStatus();
}

absl::Status Tokenizer::Tables::ReadAddedToken(const Json& json) {
  ASSIGN_OR_RETURN(const int32_t id, TokenIdFromJson(json.at("id")));
  const std::string content = json.at("content");
  if (content.empty()) return BadInput("added token ", id, " is empty");
  const bool special = json.value("special", false);
  const AddedToken token = {.id = id,
                            .control = special || !TrimLeft(content).empty(),
                            .single_word = json.value("single_word", false),
                            .strip_left = json.value("lstrip", false),
                            .strip_right = json.value("rstrip", false)};
  if (json.value("normalized", !special)) {
    normalized_tokens.Add(pre_tokenizer.Normalize(content), token);
  } else {
    raw_tokens.Add(content, token);
  }
  added_ids[content] = id;
  Define(id, {content, content, token.control});
  return absl::OkStatus();
}

void Tokenizer::Tables::Define(int32_t id, Token token) {
  if (id >= std::ssize(tokens)) tokens.resize(id + 1);
  tokens[id] = std::move(token);
}

const Tokenizer::Tables::Token& Tokenizer::Tables::At(int32_t id) const {
  static const Token* const none = new Token;
  return id >= 0 && id < std::ssize(tokens) ? tokens[id] : *none;
}

void Tokenizer::Tables::EncodeOrdinary(std::string_view text, bool trusted, std::vector<int32_t>& ids) const {
  const auto is_control = [&](int32_t id) { return At(id).control; };
  pre_tokenizer.ForEachWord(pre_tokenizer.Normalize(text), [&](std::string_view word) {
    const size_t start = ids.size();
    bpe.Encode(word, ids);
    if (trusted || std::none_of(ids.begin() + start, ids.end(), is_control)) return;
    // The vocabulary itself holds a control token, and BPE reached it.
    ids.resize(start);
    bpe.EncodeBytes(word, ids);
    ids.erase(std::remove_if(ids.begin() + start, ids.end(), is_control), ids.end());
  });
}

absl::StatusOr<Tokenizer> Tokenizer::Load(const fs::path& path) {
  std::error_code ignored;
  const fs::path file = fs::is_directory(path, ignored) ? path / "tokenizer.json" : path;
  constexpr uint64_t kMaxBytes = 256 << 20;
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(file, kMaxBytes));
  return WithContext(FromJson(text), file.string());
}

absl::StatusOr<Tokenizer> Tokenizer::FromJson(std::string_view json) {
  ASSIGN_OR_RETURN(const Json parsed, ParseJson(json));
  auto tables = std::make_shared<Tables>();
  try {
    RETURN_IF_ERROR(tables->Read(parsed));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    return BadInput("not a tokenizer: ", cause.substr(cause.find("] ") + 2));
  }
  return Tokenizer(std::move(tables));
}

std::vector<int32_t> Tokenizer::EncodeWithSpecialTokens(std::string_view text) const {
  return EncodeParts({{.text = std::string(text), .markup = true}});
}

std::vector<int32_t> Tokenizer::EncodePlain(std::string_view text) const {
  return EncodeParts({{.text = std::string(text), .markup = false}});
}

std::vector<int32_t> Tokenizer::EncodeParts(absl::Span<const TextPart> parts) const {
  const bool trusted = std::ranges::all_of(parts, &TextPart::markup);
  std::vector<int32_t> ids;
  std::string pending;  // The text since the last added token.
  bool strip_pending = false;
  const auto flush = [&](bool strip_end) {
    const std::string_view text = strip_pending ? TrimLeft(pending) : pending;
    tables_->EncodeOrdinary(strip_end ? TrimRight(text) : text, trusted, ids);
    pending.clear();
  };
  const auto on_token = [&](const AddedToken& token) {
    flush(token.strip_left);
    ids.push_back(token.id);
    strip_pending = token.strip_right;
  };
  const auto on_normalized_text = [&](std::string_view text) { pending.append(text); };
  for (const TextPart& part : parts) {
    const auto on_raw_text = [&](std::string_view text) {
      tables_->normalized_tokens.Split(tables_->pre_tokenizer.Normalize(text), part.markup, on_normalized_text,
                                       on_token);
    };
    tables_->raw_tokens.Split(ToValidUtf8(part.text), part.markup, on_raw_text, on_token);
  }
  flush(/*strip_end=*/false);
  return ids;
}

std::string Tokenizer::Decode(absl::Span<const int32_t> ids) const {
  std::string bytes;
  for (const int32_t id : ids) bytes.append(Bytes(id));
  return bytes;
}

int32_t Tokenizer::size() const { return static_cast<int32_t>(tables_->tokens.size()); }

std::string_view Tokenizer::Bytes(int32_t id) const { return tables_->At(id).bytes; }

std::string_view Tokenizer::Spelling(int32_t id) const { return tables_->At(id).spelling; }

bool Tokenizer::IsControl(int32_t id) const { return tables_->At(id).control; }

std::optional<int32_t> Tokenizer::bos() const { return Find(tables_->bos_spelling); }

std::optional<int32_t> Tokenizer::Find(std::string_view spelling) const {
  for (const auto* ids : {&tables_->added_ids, &tables_->bpe.ids_by_spelling()}) {
    if (const auto found = ids->find(spelling); found != ids->end()) return found->second;
  }
  return std::nullopt;
}

}  // namespace baton
