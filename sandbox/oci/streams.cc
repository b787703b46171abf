#include "sandbox/oci/streams.h"

#include <fcntl.h>
#include <openssl/evp.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "base/files.h"
#include "base/status.h"

namespace baton::oci {

ByteSource ReadPart(FilePart part) {
  return [part = std::move(part),
          fd = std::make_shared<UniqueFd>()](std::span<char> buffer) mutable -> absl::StatusOr<size_t> {
    if (part.size == 0) return 0;
    if (!fd->valid()) fd->Reset(::open(part.file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!fd->valid()) return ErrnoError("cannot open " + part.file.string());
    const size_t wanted = std::min<size_t>(buffer.size(), part.size);
    const ssize_t count = TEMP_FAILURE_RETRY(::pread(fd->get(), buffer.data(), wanted, part.offset));
    if (count < 0) return ErrnoError("cannot read " + part.file.string());
    if (count == 0) return BadInput(part.file.string(), " ends too soon");
    part.offset += count;
    part.size -= count;
    return count;
  };
}

ByteSource ReadString(std::string bytes) {
  return [bytes = std::move(bytes), offset = size_t{0}](std::span<char> buffer) mutable -> absl::StatusOr<size_t> {
    const size_t count = bytes.copy(buffer.data(), buffer.size(), offset);
    offset += count;
    return count;
  };
}

ByteSource ReadDescriptor(int fd) {
  return [fd](std::span<char> buffer) -> absl::StatusOr<size_t> {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(fd, buffer.data(), buffer.size()));
    if (count < 0) return ErrnoError("cannot read");
    return count;
  };
}

absl::Status ForEachPiece(const ByteSource& source, absl::FunctionRef<absl::Status(std::string_view)> take) {
  char buffer[64 << 10];
  while (true) {
    ASSIGN_OR_RETURN(const size_t count, source(buffer));
    if (count == 0) return absl::OkStatus();
    RETURN_IF_ERROR(take({buffer, count}));
  }
}

absl::StatusOr<std::string> ReadWhole(const ByteSource& source, size_t max_bytes) {
  std::string whole;
  RETURN_IF_ERROR(ForEachPiece(source, [&](std::string_view piece) {
    return whole.append(piece).size() <= max_bytes ? absl::OkStatus() : BadInput("it exceeds ", max_bytes, " bytes");
  }));
  return whole;
}

bool IsDigest(std::string_view text) {
  const size_t digits = text.starts_with("sha256:") ? 64 : text.starts_with("sha512:") ? 128 : 0;
  return digits > 0 && text.size() == 7 + digits && text.find_first_not_of("0123456789abcdef", 7) == text.npos;
}

Hasher::Hasher(std::string_view digest) : prefix_(digest.substr(0, 7)), state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  EVP_DigestInit(state_.get(), prefix_ == "sha512:" ? EVP_sha512() : EVP_sha256());
}

void Hasher::Add(std::string_view bytes) { EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()); }

void Hasher::AddField(std::string_view bytes) { Add(absl::StrCat(bytes.size(), ":", bytes)); }

std::string Hasher::Digest() const {
  const decltype(state_) copy(EVP_MD_CTX_dup(state_.get()), EVP_MD_CTX_free);
  unsigned char sum[EVP_MAX_MD_SIZE];
  unsigned int size = 0;
  EVP_DigestFinal(copy.get(), sum, &size);
  return prefix_ + absl::BytesToHexString({reinterpret_cast<const char*>(sum), size});
}

ByteSource Verified(ByteSource source, std::string digest, int64_t size) {
  struct State {
    absl::StatusOr<size_t> Read(std::span<char> buffer) {
      ASSIGN_OR_RETURN(const size_t count, source(buffer));
      hasher.Add({buffer.data(), count});
      seen += count;
      if (size >= 0 && (count == 0 ? seen != size : seen > size))
        return absl::DataLossError(absl::StrCat("its size is not the ", size, " bytes that go with its digest"));
      if (count == 0 && hasher.Digest() != digest)
        return absl::DataLossError("its content does not match its digest, but has " + hasher.Digest());
      return count;
    }

    ByteSource source;
    Hasher hasher;
    std::string digest;
    int64_t size;
    int64_t seen = 0;
    absl::StatusOr<size_t> last = 1;
  };
  Hasher hasher(digest);
  auto state = std::make_shared<State>(State{std::move(source), std::move(hasher), std::move(digest), size});
  return [state](std::span<char> buffer) {
    if (state->last.ok() && *state->last > 0) state->last = state->Read(buffer);
    return state->last;
  };
}

absl::StatusOr<FilePart> Spool::Append(const ByteSource& source) {
  if (!fd_.valid()) {
    const char* folder = std::getenv("TMPDIR");
    std::string name = absl::StrCat(folder == nullptr || *folder == '\0' ? "/tmp" : folder, "/baton-spool-XXXXXX");
    fd_.Reset(::mkostemp(name.data(), O_CLOEXEC));
    if (!fd_.valid()) return ErrnoError("cannot create " + name);
    ::unlink(name.c_str());
  }
  const int64_t start = size_;
  RETURN_IF_ERROR(ForEachPiece(source, [&](std::string_view piece) {
    size_ += std::ssize(piece);
    if (size_ > kMaxBytes) return BadInput("it holds more than ", kMaxBytes >> 30, " GiB");
    return WithContext(WriteAll(fd_.get(), piece), "a temporary file in $TMPDIR");
  }));
  return FilePart{absl::StrCat("/proc/self/fd/", fd_.get()), start, size_ - start};
}

}  // namespace baton::oci
