#include "sandbox/service/keys.h"

#include <openssl/crypto.h>
#include <openssl/rand.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"

namespace baton::sandbox {

absl::Status CheckKey(std::string_view key, std::string_view source) {
  constexpr size_t kLongest = 1024;
  if (!key.empty() && key.size() <= kLongest && std::ranges::all_of(key, absl::ascii_isgraph)) return absl::OkStatus();
  return BadInput(source, ": a key is 1 to ", kLongest, " printable ASCII characters, without spaces");
}

absl::StatusOr<std::string> TakeKeyFromEnvironment() {
  const char* value = std::getenv(kKeyVariable);
  std::string key(absl::StripAsciiWhitespace(value == nullptr ? "" : value));
  ::unsetenv(kKeyVariable);
  if (!key.empty()) RETURN_IF_ERROR(CheckKey(key, absl::StrCat("$", kKeyVariable)));
  return key;
}

absl::StatusOr<std::vector<std::string>> ReadKeyFile(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(path, 1 << 20));
  std::vector<std::string> keys;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::string_view key = absl::StripAsciiWhitespace(line);
    if (key.empty() || key.starts_with('#')) continue;
    RETURN_IF_ERROR(CheckKey(key, absl::StrCat(path.string(), ":", number)));
    keys.emplace_back(key);
  }
  if (keys.empty()) return BadInput(path.string(), " holds no key");
  return keys;
}

absl::StatusOr<std::string> KeptSecret(const fs::path& path) {
  constexpr size_t kBytes = 32;
  absl::StatusOr<std::string> kept = ReadFile(path);
  if (!kept.ok() && !absl::IsNotFound(kept.status())) return kept;
  if (kept.ok() && kept->size() == 2 * kBytes && std::ranges::all_of(*kept, absl::ascii_isxdigit)) return kept;
  if (kept.ok()) return absl::DataLossError(path.string() + " is damaged; delete it to start afresh");
  unsigned char bytes[kBytes];
  if (RAND_bytes(bytes, sizeof bytes) != 1) return absl::InternalError("the system gave no random bytes");
  std::string secret = absl::BytesToHexString({reinterpret_cast<const char*>(bytes), sizeof bytes});
  RETURN_IF_ERROR(WriteFileAtomically(path, secret));
  return secret;
}

Keys::Keys(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) digests_.push_back(Sha256Hex(key));
}

bool Keys::Accepts(std::string_view key) const {
  const std::string offered = Sha256Hex(key);
  bool accepted = digests_.empty();
  for (const std::string& digest : digests_)
    accepted |= CRYPTO_memcmp(digest.data(), offered.data(), digest.size()) == 0;
  return accepted;
}

}  // namespace baton::sandbox
