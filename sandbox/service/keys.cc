#include "sandbox/service/keys.h"

#include <grpcpp/server_context.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>

#include <algorithm>
#include <cstdlib>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"

namespace baton::sandbox {
namespace {

constexpr size_t kSecretBytes = 32;

}  // namespace

std::string_view MetadataValue(const grpc::ServerContext& call, const char* name) {
  const auto entry = call.client_metadata().find(name);
  return entry == call.client_metadata().end() ? "" : std::string_view(entry->second.data(), entry->second.size());
}

bool IsProjectName(std::string_view name) {
  return !name.empty() && name.size() <= 32 && name.front() != '-' && name.back() != '-' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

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

std::string RandomSecret() {
  unsigned char bytes[kSecretBytes];
  CHECK_EQ(RAND_bytes(bytes, sizeof bytes), 1);
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes), sizeof bytes});
}

absl::StatusOr<std::string> KeptSecret(const fs::path& path) {
  absl::StatusOr<std::string> kept = ReadFile(path);
  if (!kept.ok() && !absl::IsNotFound(kept.status())) return kept;
  if (kept.ok() && kept->size() == 2 * kSecretBytes && std::ranges::all_of(*kept, absl::ascii_isxdigit)) return kept;
  if (kept.ok()) return absl::DataLossError(path.string() + " is damaged; delete it to start afresh");
  std::string secret = RandomSecret();
  RETURN_IF_ERROR(WriteFileAtomically(path, secret));
  return secret;
}

std::optional<Principal> Keys::Find(std::string_view key) const {
  if (entries_.empty()) return Principal{kDefaultProject, /*is_gateway=*/true};
  const std::string offered = Sha256Hex(key);
  const Principal* found = nullptr;
  for (const auto& [digest, principal] : entries_) {
    if (CRYPTO_memcmp(digest.data(), offered.data(), offered.size()) == 0) found = &principal;
  }
  return found == nullptr || key.empty() ? std::nullopt : std::optional(*found);
}

absl::StatusOr<Principal> Keys::Authenticate(const grpc::ServerContext& call) const {
  const std::string_view header = MetadataValue(call, kKeyMetadata);
  const std::string_view key = absl::StartsWithIgnoreCase(header, kKeyPrefix) ? header.substr(kKeyPrefix.size()) : "";
  std::optional<Principal> principal = Find(key);
  if (!principal) {
    return absl::UnauthenticatedError(key.empty() ? "the sandbox service needs a key, as \"authorization: Bearer KEY\""
                                                  : "the sandbox service does not accept this key");
  }
  const std::string_view project = MetadataValue(call, kProjectMetadata);
  if (project.empty() || project == principal->project) return *std::move(principal);
  if (!principal->is_gateway) return absl::PermissionDeniedError("only a gateway's key may act for another project");
  if (!IsProjectName(project)) return BadInput(kProjectMetadata, " is not the name of a project");
  return Principal{std::string(project), /*is_gateway=*/true};
}

}  // namespace baton::sandbox
