#include "model/text/unicode.h"

#include <unicode/bytestream.h>
#include <unicode/casemap.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/uniset.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/log/check.h"

namespace baton {
namespace {

// The `tokenizers` library normalises with the tables of Unicode 9, so later characters must pass unchanged.
const icu::UnicodeSet& Unicode9() {
  static const icu::UnicodeSet* const characters = [] {
    UErrorCode error = U_ZERO_ERROR;
    auto* set = new icu::UnicodeSet(icu::UnicodeString(u"[:age=9.0:]"), error);
    CHECK(U_SUCCESS(error)) << u_errorName(error);
    return set->freeze();
  }();
  return *characters;
}

icu::FilteredNormalizer2 Normalizer(bool compatible, UNormalization2Mode mode) {
  UErrorCode error = U_ZERO_ERROR;
  const icu::Normalizer2* normalizer = icu::Normalizer2::getInstance(nullptr, compatible ? "nfkc" : "nfc", mode, error);
  CHECK(U_SUCCESS(error)) << u_errorName(error);
  return {*normalizer, Unicode9()};
}

// Equivalent text in which each run of combining marks is decomposed and in canonical order. ICU would order them by
// insertion, which takes minutes on a megabyte of marks.
std::string WithMarksInOrder(std::string_view text, const icu::Normalizer2& decomposer) {
  std::string result;
  std::vector<UChar32> marks;
  const auto flush = [&] {
    std::ranges::stable_sort(marks, {}, [](UChar32 mark) { return u_getCombiningClass(mark); });
    for (const UChar32 mark : marks) icu::UnicodeString(mark).toUTF8String(result);
    marks.clear();
  };
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    const UChar32 character = NextCodePoint(text, end);
    if (decomposer.hasBoundaryBefore(character)) {
      flush();
      result.append(text, start, end - start);
      continue;
    }
    icu::UnicodeString parts;
    if (!decomposer.getDecomposition(character, parts)) parts.setTo(character);
    for (int32_t i = 0; i < parts.length(); i = parts.moveIndex32(i, 1)) marks.push_back(parts.char32At(i));
  }
  flush();
  return result;
}

}  // namespace

char32_t NextCodePoint(std::string_view text, size_t& offset) {
  UChar32 character = 0;
  U8_NEXT_UNSAFE(text, offset, character);
  return character;
}

char32_t PreviousCodePoint(std::string_view text, size_t& offset) {
  U8_BACK_1_UNSAFE(text, offset);
  size_t start = offset;
  return NextCodePoint(text, start);
}

std::string_view TrimLeft(std::string_view text) {
  for (size_t next = 0; !text.empty() && u_isUWhiteSpace(NextCodePoint(text, next)); next = 0) text.remove_prefix(next);
  return text;
}

std::string_view TrimRight(std::string_view text) {
  for (size_t end = text.size(); end > 0 && u_isUWhiteSpace(PreviousCodePoint(text, end));) text = text.substr(0, end);
  return text;
}

std::string Normalize(std::string_view text, Normalization form) {
  std::string result;
  icu::StringByteSink<std::string> sink(&result);
  UErrorCode error = U_ZERO_ERROR;
  if (form == Normalization::kLowercase) {
    // One character at a time, so that a final sigma gets no form of its own.
    for (size_t start = 0, end = 0; start < text.size(); start = end) {
      NextCodePoint(text, end);
      icu::CaseMap::utf8ToLower("", 0, text.substr(start, end - start), sink, nullptr, error);
    }
  } else {
    const bool compatible = form == Normalization::kNfkc || form == Normalization::kNfkd;
    const bool compose = form == Normalization::kNfc || form == Normalization::kNfkc;
    const std::string ordered = WithMarksInOrder(text, Normalizer(compatible, UNORM2_DECOMPOSE));
    Normalizer(compatible, compose ? UNORM2_COMPOSE : UNORM2_DECOMPOSE).normalizeUTF8(0, ordered, sink, nullptr, error);
  }
  CHECK(U_SUCCESS(error)) << u_errorName(error);
  return result;
}

}  // namespace baton
