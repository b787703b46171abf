// Sources of bytes. Each does nothing until it is read, and reports its failures then.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "sandbox/image/store.h"

struct evp_md_ctx_st;

namespace baton::oci {

using image::ByteSource;

struct FilePart {
  std::filesystem::path file;
  int64_t offset = 0;
  int64_t size = 0;
};

ByteSource ReadPart(FilePart part);
ByteSource ReadString(std::string bytes);
ByteSource ReadDescriptor(int fd);

absl::Status ForEachPiece(const ByteSource& source, absl::FunctionRef<absl::Status(std::string_view)> take);

// InvalidArgument beyond `max_bytes`.
absl::StatusOr<std::string> ReadWhole(const ByteSource& source, size_t max_bytes);

// "sha256:" or "sha512:", and as many lower-case hex digits as belong to it.
bool IsDigest(std::string_view text);

class Hasher {
 public:
  // With the algorithm of `digest`.
  explicit Hasher(std::string_view digest = "sha256:");

  void Add(std::string_view bytes);
  // With its length, so that no two lists of fields give the same bytes.
  void AddField(std::string_view bytes);
  std::string Digest() const;

 private:
  std::string prefix_;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> state_;
};

// Ends in DataLoss unless the bytes have this digest, and this size if it is not negative. An error is repeated.
ByteSource Verified(ByteSource source, std::string digest, int64_t size);

// A nameless file under $TMPDIR, made when first needed. Its parts can be read for as long as it lives.
class Spool {
 public:
  static constexpr int64_t kMaxBytes = int64_t{128} << 30;

  absl::StatusOr<FilePart> Append(const ByteSource& source);

 private:
  UniqueFd fd_;
  int64_t size_ = 0;
};

}  // namespace baton::oci
