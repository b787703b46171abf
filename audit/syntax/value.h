// Constant values, as programs and tests spell them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::audit {

struct Value {
  // Bytes are strings. Tuples and sets are lists. A dictionary's items are lists of a key and a value.
  enum class Type { kNone, kBool, kNumber, kString, kList, kDict };

  static Value Bool(bool value) { return {Type::kBool, value ? "True" : "False"}; }
  static Value Integer(int64_t value) { return {Type::kNumber, std::to_string(value)}; }
  static Value String(std::string_view text) { return {Type::kString, std::string(text)}; }
  static Value List(std::vector<Value> items) { return {Type::kList, "", std::move(items)}; }

  bool operator==(const Value&) const = default;
  bool is_string() const { return type == Type::kString; }
  bool is_container() const { return type == Type::kList || type == Type::kDict; }
  bool IsTruthy() const;
  std::optional<int64_t> AsInteger() const;
  std::string Repr() const;
  size_t Weight() const;  // Roughly the bytes that it takes.

  Type type = Type::kNone;
  std::string text = "None";  // Of a scalar. Equal numbers have equal texts.
  std::vector<Value> items;
};

// Reads a Python or JSON literal at `at`, and moves past it. If there is none, `at` is where that became clear.
std::optional<Value> ScanLiteral(std::string_view text, size_t& at);

// The literal that is all of `text`, but for white space.
std::optional<Value> ParseLiteral(std::string_view text);

// The words and numbers of a value, each between spaces, so that `[3, 4]` and "3 4\n" compare equal, and one value can
// be searched for in another. A string of symbols alone is one word. Empty for an empty value.
std::string Atoms(const Value& value);
std::string Atoms(std::string_view text);

// Resolves the backslash escapes that C, Python and printf share.
std::string Unescape(std::string_view text);

// `encoding` is "base64", "hex", "rot13" or "zlib" (gzip too). Empty if `text` is not valid in it.
std::optional<std::string> Decode(std::string_view encoding, std::string_view text);

}  // namespace baton::audit
