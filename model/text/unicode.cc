#include "model/text/unicode.h"

#include <unicode/bytestream.h>
#include <unicode/casemap.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/uniset.h>
#include <unicode/utf8.h>

#include <cstdint>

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
    const icu::Normalizer2* normalizer = icu::Normalizer2::getInstance(
        nullptr, compatible ? "nfkc" : "nfc", compose ? UNORM2_COMPOSE : UNORM2_DECOMPOSE, error);
    CHECK(U_SUCCESS(error)) << u_errorName(error);
    icu::FilteredNormalizer2(*normalizer, Unicode9()).normalizeUTF8(0, text, sink, nullptr, error);
  }
  CHECK(U_SUCCESS(error)) << u_errorName(error);
  return result;
}

}  // namespace baton
