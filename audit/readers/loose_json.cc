#include "audit/readers/loose_json.h"

#include <charconv>
#include <cmath>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "base/text.h"

namespace baton::audit {
namespace {

void AppendCodePoint(uint32_t point, std::string& text) {
  const int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  constexpr uint8_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLeads[trailing] | point >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> (6 * i) & 0x3F));
}

class LooseParser {
 public:
  LooseParser(std::string_view text, LineEnds line_ends)
      : begin_(text.data()), next_(begin_), end_(begin_ + text.size()), line_ends_(line_ends) {}

  JsonPrefix Parse() && {
    JsonPrefix result;
    if (!Value(result.value, 0)) result.value = nullptr;
    result.size = next_ - begin_;
    result.error = error_;
    return result;
  }

 private:
  std::string_view rest() const { return {next_, end_}; }

  bool Fail(const char* error) {
    error_ = next_ == end_ ? "it is cut short" : error;
    return false;
  }

  bool FailAtEnd() {
    next_ = end_;
    return Fail("");
  }

  void SkipSpace() {
    while (next_ != end_ && absl::ascii_isspace(*next_)) ++next_;
  }

  bool Take(char c) {
    SkipSpace();
    if (next_ == end_ || *next_ != c) return false;
    ++next_;
    return true;
  }

  bool Value(Json& value, int depth) {
    static_assert(kMaxJsonDepth == 200 && kMaxJsonValues == 20'000'000);
    if (depth > kMaxJsonDepth) return Fail("it is nested more than 200 levels deep");
    if (++values_ > kMaxJsonValues) return Fail("it holds more than 20 million values");
    if (Take('{')) return Object(value, depth);
    if (Take('[')) return Array(value, depth);
    if (!Take('"')) return Word(value);
    value = Json::value_t::string;
    return String(value.get_ref<std::string&>());
  }

  bool Object(Json& value, int depth) {
    const size_t first = members_.size();
    while (!Take('}')) {
      std::string key;
      Json member;
      if (!Take('"')) return Fail("a key in double quotes was expected");
      if (!String(key)) return false;
      if (!Take(':')) return Fail("':' was expected");
      if (!Value(member, depth + 1)) return false;
      members_.emplace_back(std::move(key), std::move(member));
      if (!Take(',') && !rest().starts_with('}')) return Fail("',' or '}' was expected");
    }
    value = TakeObject(members_, first);
    return true;
  }

  bool Array(Json& value, int depth) {
    Json::array_t elements;
    while (!Take(']')) {
      if (!Value(elements.emplace_back(), depth + 1)) return false;
      if (!Take(',') && !rest().starts_with(']')) return Fail("',' or ']' was expected");
    }
    value = std::move(elements);
    return true;
  }

  bool Word(Json& value) {
    const char* stop = next_;
    while (stop != end_ && (absl::ascii_isalnum(*stop) || *stop == '-' || *stop == '+' || *stop == '.')) ++stop;
    const std::string_view word(next_, stop);
    const auto is_all = [&](auto& number) {
      const std::from_chars_result result = std::from_chars(next_, stop, number);
      return result.ptr == stop && result.ec == std::errc();
    };
    int64_t integer = 0;
    double real = 0;
    if (is_all(integer)) {
      value = integer;
    } else if (word == "true" || word == "false") {
      value = word == "true";
    } else if (is_all(real)) {  // NaN and Infinity too.
      if (std::isfinite(real)) value = real;
    } else if (word != "null" && (word.empty() || std::from_chars(next_, stop, real).ptr != stop)) {
      return stop == end_ ? FailAtEnd() : Fail("a value was expected");
    }
    next_ = stop;
    return true;
  }

  bool String(std::string& text) {
    char seen = 0;  // Negative once a byte beyond ASCII has been.
    while (true) {
      const char* stop = next_;
      for (; stop != end_ && *stop != '"' && *stop != '\\' && static_cast<uint8_t>(*stop) >= ' '; ++stop) seen |= *stop;
      text.append(next_, stop - next_);
      next_ = stop;
      if (next_ == end_) return FailAtEnd();
      if (*next_ == '"') break;
      if (*next_ == '\\') {
        if (!Escape(text)) return false;
      } else if (*next_ == '\t' || line_ends_ == LineEnds::kAllowedInStrings) {
        text += *next_++;
      } else {
        return Fail(*next_ == '\n' || *next_ == '\r' ? "the line ends inside a string"
                                                     : "a string holds a control character");
      }
    }
    ++next_;
    if ((seen & 0x80) != 0 && ValidUtf8Prefix(text) < text.size()) text = ToValidUtf8(text);
    return true;
  }

  bool Escape(std::string& text) {
    if (rest().size() < 2) return FailAtEnd();
    constexpr std::string_view kNames = "n\"t\\r/bf";
    constexpr std::string_view kMeanings = "\n\"\t\\\r/\b\f";
    for (size_t i = 0; i < kNames.size(); ++i) {
      if (next_[1] != kNames[i]) continue;
      text += kMeanings[i];
      next_ += 2;
      return true;
    }
    std::optional<uint32_t> point = CodeUnit();
    if (!point) return next_[1] == 'u' && rest().size() < kUnitSize ? FailAtEnd() : Fail("an escape is invalid");
    next_ += kUnitSize;
    if (const uint32_t low = CodeUnit().value_or(0); *point >> 10 == 0xD800 >> 10 && low >> 10 == 0xDC00 >> 10) {
      point = 0x10000 + ((*point & 0x3FF) << 10) + (low & 0x3FF);
      next_ += kUnitSize;
    }
    AppendCodePoint(*point >> 11 == 0xD800 >> 11 ? 0xFFFD : *point, text);
    return true;
  }

  // The value of the \uXXXX that comes next.
  std::optional<uint32_t> CodeUnit() const {
    uint32_t unit = 0;
    if (rest().size() < kUnitSize || !rest().starts_with("\\u")) return std::nullopt;
    if (std::from_chars(next_ + 2, next_ + kUnitSize, unit, 16).ptr != next_ + kUnitSize) return std::nullopt;
    return unit;
  }

  static constexpr size_t kUnitSize = 6;

  const char* const begin_;
  const char* next_;
  const char* const end_;
  const LineEnds line_ends_;
  const char* error_ = nullptr;
  size_t values_ = 0;
  JsonMembers members_;  // Of all the open objects.
};

}  // namespace

JsonPrefix ParseJsonPrefix(std::string_view text, LineEnds line_ends) { return LooseParser(text, line_ends).Parse(); }

std::optional<Json> ParseLooseJson(std::string_view text) {
  JsonPrefix prefix = ParseJsonPrefix(text);
  if (prefix.error != nullptr || !absl::StripAsciiWhitespace(text.substr(prefix.size)).empty()) return std::nullopt;
  return std::optional<Json>(std::in_place, std::move(prefix.value));
}

Json TakeObject(JsonMembers& members, size_t first) {
  Json value(Json::value_t::object);
  auto& object = value.get_ref<Json::object_t&>();
  object.reserve(members.size() - first);
  for (size_t i = first; i < members.size(); ++i) {
    object.emplace_back(std::move(members[i].first), std::move(members[i].second));
  }
  members.resize(first);
  return value;
}

}  // namespace baton::audit
