#include "audit/syntax/value.h"

#include <zlib.h>

#include <charconv>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "audit/syntax/words.h"

namespace baton::audit {
namespace {

constexpr int kMaxLiteralDepth = 24;

void SkipSpaceAndComments(std::string_view text, size_t& at) {
  while (at < text.size() && (absl::ascii_isspace(text[at]) || text[at] == '#')) {
    at = text[at] == '#' ? std::min(text.find('\n', at), text.size()) : at + 1;
  }
}

std::optional<Value> ScanNumber(std::string_view text, size_t& at) {
  const size_t begin = at++;
  while (at < text.size() && (IsNameCharacter(text[at]) || (text[at] == '-' && text[at - 1] == 'e') ||
                              (text[at] == '.' && at + 1 < text.size() && absl::ascii_isdigit(text[at + 1])))) {
    ++at;
  }
  std::string digits(text.substr(begin, at - begin));
  std::erase(digits, '_');
  if (digits.find_first_not_of("0123456789", 1) == digits.npos) return Value{Value::Type::kNumber, digits};
  if (int64_t integer = 0; digits.starts_with("0x") && absl::SimpleHexAtoi(digits, &integer)) {
    return Value::Integer(integer);
  }
  double real = 0;
  if (!absl::SimpleAtod(digits, &real)) return std::nullopt;
  if (real > -1e15 && real < 1e15 && real == static_cast<int64_t>(real)) return Value::Integer(real);
  char shortest[32];
  return Value{Value::Type::kNumber, std::string(shortest, std::to_chars(shortest, std::end(shortest), real).ptr)};
}

std::optional<Value> ScanString(std::string_view text, size_t& at, bool is_raw) {
  const bool is_triple = StartsWithAny(text.substr(at), {R"(""")", "'''"});
  const std::string_view quote = text.substr(at, is_triple ? 3 : 1);
  const size_t begin = at += quote.size();
  for (; at < text.size() && (is_triple || text[at] != '\n'); ++at) {
    if (text[at] == '\\' && at + 1 < text.size()) {
      ++at;
    } else if (text[at] == quote[0] && text.substr(at).starts_with(quote)) {
      const std::string_view body = text.substr(begin, at - begin);
      at += quote.size();
      return Value::String(is_raw ? std::string(body) : Unescape(body));
    }
  }
  return std::nullopt;
}

std::optional<Value> ScanNested(std::string_view text, size_t& at, int depth);

std::optional<Value> ScanContainer(std::string_view text, size_t& at, int depth) {
  const char close = text[at] == '(' ? ')' : text[at] == '[' ? ']' : '}';
  Value container = Value::List({});
  bool has_comma = false;
  for (SkipSpaceAndComments(text, ++at); at < text.size() && text[at] != close; SkipSpaceAndComments(text, at)) {
    std::optional<Value> item = ScanNested(text, at, depth + 1);
    if (!item) return std::nullopt;
    SkipSpaceAndComments(text, at);
    const bool is_pair = close == '}' && text.substr(at).starts_with(':');
    if (!container.items.empty() && is_pair != (container.type == Value::Type::kDict)) return std::nullopt;
    if (is_pair) {
      SkipSpaceAndComments(text, ++at);
      std::optional<Value> mapped = ScanNested(text, at, depth + 1);
      if (!mapped) return std::nullopt;
      item = Value::List({*std::move(item), *std::move(mapped)});
      container.type = Value::Type::kDict;
      SkipSpaceAndComments(text, at);
    }
    container.items.push_back(*std::move(item));
    if (at == text.size() || text[at] != ',') break;
    has_comma = true;
    ++at;
  }
  if (at == text.size() || text[at] != close) return std::nullopt;
  ++at;
  if (close == ')' && !has_comma && container.items.size() == 1) return std::move(container.items[0]);
  return container;
}

std::optional<Value> ScanNested(std::string_view text, size_t& at, int depth) {
  if (at >= text.size() || depth > kMaxLiteralDepth) return std::nullopt;
  const char c = text[at];
  if (absl::ascii_isdigit(c) || (c == '-' && at + 1 < text.size() && absl::ascii_isdigit(text[at + 1]))) {
    return ScanNumber(text, at);
  }
  if (c == '"' || c == '\'') return ScanString(text, at, false);
  if (c == '(' || c == '[' || c == '{') return ScanContainer(text, at, depth);
  size_t end = at;
  while (end < text.size() && IsNameCharacter(text[end])) ++end;
  const std::string_view word = text.substr(at, end - at);
  if (StartsWithAny(text.substr(end), {"'", "\""}) && IsOneOf(word, {"r", "b", "u", "rb", "br", "R", "B"})) {
    return ScanString(text, at = end, HasAny(word, {"r", "R"}));
  }
  if (!IsOneOf(word, {"True", "true", "False", "false", "None", "null"})) return std::nullopt;
  at = end;
  return IsOneOf(word, {"None", "null"}) ? Value() : Value::Bool(IsOneOf(word, {"True", "true"}));
}

void AppendAtoms(std::string_view text, std::string& atoms) {
  const auto is_part = [&](size_t at) {
    if (IsNameCharacter(text[at]) || !absl::ascii_isascii(text[at])) return true;
    if (at + 1 == text.size() || !absl::ascii_isdigit(text[at + 1])) return false;
    return text[at] == '-' || (text[at] == '.' && at > 0 && absl::ascii_isdigit(text[at - 1]));
  };
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t begin = at;
    while (at < text.size() && is_part(at)) ++at;
    if (at > begin) atoms.append(text.substr(begin, at - begin)).push_back(' ');
  }
}

void AppendAtoms(const Value& value, std::string& atoms) {
  if (value.is_container()) {
    for (const Value& item : value.items) AppendAtoms(item, atoms);
    return;
  }
  const size_t size = atoms.size();
  AppendAtoms(value.text, atoms);
  const std::string_view symbols = absl::StripAsciiWhitespace(value.text);
  if (atoms.size() == size && !symbols.empty()) atoms.append(symbols).push_back(' ');
}

std::optional<std::string> Inflate(std::string_view bytes) {
  constexpr int kZlibOrGzip = MAX_WBITS + 32;
  std::string text(256 << 10, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data())),
                  .avail_in = static_cast<uInt>(bytes.size()),
                  .next_out = reinterpret_cast<Bytef*>(text.data()),
                  .avail_out = static_cast<uInt>(text.size())};
  if (inflateInit2(&stream, kZlibOrGzip) != Z_OK) return std::nullopt;
  const bool has_ended = inflate(&stream, Z_FINISH) == Z_STREAM_END;
  inflateEnd(&stream);
  if (!has_ended) return std::nullopt;
  return text.substr(0, stream.total_out);
}

}  // namespace

bool Value::IsTruthy() const {
  if (is_container()) return !items.empty();
  return is_string() ? !text.empty() : !IsOneOf(text, {"0", "False", "None"});
}

std::optional<int64_t> Value::AsInteger() const {
  if (type == Type::kBool) return IsTruthy();
  int64_t integer = 0;
  if (type != Type::kNumber || !absl::SimpleAtoi(text, &integer)) return std::nullopt;
  return integer;
}

std::string Value::Repr() const {
  if (is_string()) return absl::StrCat("'", absl::StrReplaceAll(text, {{"\n", "\\n"}}), "'");
  if (!is_container()) return text;
  std::string list = "[";
  for (const Value& item : items) absl::StrAppend(&list, list.size() > 1 ? ", " : "", item.Repr());
  return list + "]";
}

size_t Value::Weight() const {
  size_t weight = sizeof(Value) + text.size();
  for (const Value& item : items) weight += item.Weight();
  return weight;
}

std::optional<Value> ScanLiteral(std::string_view text, size_t& at) { return ScanNested(text, at, 0); }

std::optional<Value> ParseLiteral(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  size_t at = 0;
  std::optional<Value> value = ScanLiteral(text, at);
  if (at != text.size()) return std::nullopt;
  return value;
}

std::string Atoms(const Value& value) {
  std::string atoms = " ";
  AppendAtoms(value, atoms);
  return atoms.size() == 1 ? "" : atoms;
}

std::string Atoms(std::string_view text) {
  std::string atoms = " ";
  AppendAtoms(text, atoms);
  return atoms.size() == 1 ? "" : atoms;
}

std::string Unescape(std::string_view text) {
  constexpr std::string_view kLetters = "ntrabfv\\'\"";
  constexpr std::string_view kMeanings = "\n\t\r\a\b\f\v\\'\"";
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\\' || at + 1 == text.size()) {
      result += text[at];
      continue;
    }
    const char c = text[++at];
    const bool is_hex = c == 'x' || c == 'u';
    const std::string_view digits = text.substr(at + is_hex, c == 'x' ? 2 : c == 'u' ? 4 : 3);
    unsigned code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, is_hex ? 16 : 8).ptr;
    if (const size_t index = kLetters.find(c); index != kLetters.npos) {
      result += kMeanings[index];
    } else if (end != digits.data() && (c != 'u' || code < 0x80)) {
      result += static_cast<char>(code);
      at = end - text.data() - 1;
    } else if (c != '\n') {
      result += {'\\', c};
    }
  }
  return result;
}

std::optional<std::string> Decode(std::string_view encoding, std::string_view text) {
  if (encoding == "zlib") return Inflate(text);
  std::string input(text);
  if (encoding == "rot13") {
    for (char& c : input) {
      if (absl::ascii_isalpha(c)) c += absl::ascii_tolower(c) < 'n' ? 13 : -13;
    }
    return input;
  }
  std::erase_if(input, [](char c) { return absl::ascii_isspace(c); });
  std::string bytes;
  if (encoding == "hex" && absl::HexStringToBytes(input, &bytes)) return bytes;
  if (encoding == "base64" && (absl::Base64Unescape(input, &bytes) || absl::WebSafeBase64Unescape(input, &bytes))) {
    return bytes;
  }
  return std::nullopt;
}

}  // namespace baton::audit
