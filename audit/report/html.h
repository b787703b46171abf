// Markup that is safe by construction: a string becomes part of it only by being escaped.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include "absl/strings/str_cat.h"

namespace baton::audit {

class Html {
 public:
  Html() = default;

  // Each "{}" of the literal `markup` takes the next value: Html as it is, a number, or text, which is made visible and
  // escaped. Put attribute values in single or double quotes.
  template <size_t kSize, typename... Values>
  explicit Html(const char (&markup)[kSize], const Values&... values) {
    Add(markup, values...);
  }

  template <size_t kSize, typename... Values>
  void Add(const char (&markup)[kSize], const Values&... values) {
    std::string_view rest(markup, kSize - 1);
    ((AddUpToSlot(rest), AddValue(values)), ...);
    markup_ += rest;
  }

  Html& operator+=(const Html& other) {
    markup_ += other.markup_;
    return *this;
  }

  bool empty() const { return markup_.empty(); }
  const std::string& markup() const { return markup_; }

 private:
  void AddUpToSlot(std::string_view& rest);
  void AddText(std::string_view text);

  template <typename T>
  void AddValue(const T& value) {
    if constexpr (std::is_same_v<T, Html>) {
      *this += value;
    } else if constexpr (std::is_arithmetic_v<T>) {
      absl::StrAppend(&markup_, value);
    } else {
      AddText(value);
    }
  }

  std::string markup_;
};

}  // namespace baton::audit
