#include "sandbox/oci/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "absl/strings/match.h"
#include "base/status.h"

namespace baton::oci {
namespace {

constexpr size_t kMaxTarMembers = 4'000'000;
constexpr size_t kTarBufferBytes = 128 << 10;

std::string ArchiveProblem(archive* handle) {
  const char* text = archive_error_string(handle);
  return text == nullptr ? "it is damaged" : text;
}

// libarchive warns of each name that is not ASCII, and then hands over its bytes, which is what we want.
bool IsUsable(int result, archive* handle) {
  return result == ARCHIVE_OK || (result == ARCHIVE_WARN && absl::StrContains(ArchiveProblem(handle), "convert"));
}

class ArchiveReader {
 public:
  ArchiveReader(ByteSource source, bool is_tar) : source_(std::move(source)) {
    for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_zstd,
                               archive_read_support_filter_xz, archive_read_support_filter_bzip2}) {
      support(handle());
    }
    (is_tar ? archive_read_support_format_tar : archive_read_support_format_raw)(handle());
  }

  // Null at the end.
  absl::StatusOr<archive_entry*> Next() {
    if (!std::exchange(is_open_, true) && archive_read_open(handle(), this, nullptr, &Fill, nullptr) != ARCHIVE_OK)
      return Failure();
    archive_entry* member = nullptr;
    const int result = archive_read_next_header(handle(), &member);
    if (result == ARCHIVE_EOF) return nullptr;
    if (!IsUsable(result, handle())) return Failure();
    return member;
  }

  absl::StatusOr<size_t> Read(std::span<char> buffer) {
    const la_ssize_t count = archive_read_data(handle(), buffer.data(), buffer.size());
    if (count < 0) return Failure();
    return count;
  }

  bool is_open() const { return is_open_; }
  archive* handle() const { return handle_.get(); }

 private:
  static la_ssize_t Fill(archive* /*handle*/, void* self, const void** bytes) {
    ArchiveReader& reader = *static_cast<ArchiveReader*>(self);
    const absl::StatusOr<size_t> count = reader.source_(reader.buffer_);
    reader.source_status_.Update(count.status());
    *bytes = reader.buffer_.data();
    return count.ok() ? static_cast<la_ssize_t>(*count) : ARCHIVE_FATAL;
  }

  absl::Status Failure() const {
    return source_status_.ok() ? BadInput("not a sound tar file: ", ArchiveProblem(handle())) : source_status_;
  }

  ByteSource source_;
  absl::Status source_status_;
  std::vector<char> buffer_ = std::vector<char>(kTarBufferBytes);
  bool is_open_ = false;
  std::unique_ptr<archive, int (*)(archive*)> handle_{archive_read_new(), archive_read_free};
};

absl::StatusOr<std::string> MemberPath(const char* name) {
  if (name == nullptr || std::string_view(name).size() >= PATH_MAX) return BadInput("a member has no usable name");
  if (absl::StrContains(absl::StrCat("/", name, "/"), "/../")) return BadInput("the member ", name, " has \"..\"");
  return TreePath(name);
}

class TarWriter {
 public:
  explicit TarWriter(Entries entries) : entries_(std::move(entries)), next_(entries_.begin()) {
    // Unlike pax, this format takes names as bytes, whatever the locale.
    archive_write_set_format_gnutar(handle_.get());
    archive_write_set_bytes_per_block(handle_.get(), 0);
    archive_write_open(handle_.get(), this, nullptr, &Keep, nullptr);
  }

  // Otherwise libarchive would pad an unfinished member, in memory.
  ~TarWriter() { is_closed_ = true; }

  absl::StatusOr<size_t> Read(std::span<char> buffer) {
    while (taken_ == written_.size() && !is_closed_) {
      written_.clear();
      taken_ = 0;
      RETURN_IF_ERROR(Advance());
    }
    const size_t count = written_.copy(buffer.data(), buffer.size(), taken_);
    taken_ += count;
    return count;
  }

 private:
  static la_ssize_t Keep(archive* /*handle*/, void* self, const void* bytes, size_t count) {
    TarWriter& writer = *static_cast<TarWriter*>(self);
    if (writer.is_closed_) return ARCHIVE_FATAL;
    writer.written_.append(static_cast<const char*>(bytes), count);
    return static_cast<la_ssize_t>(count);
  }

  absl::Status Advance() {
    if (content_ != nullptr) {
      ASSIGN_OR_RETURN(const size_t count, content_(buffer_));
      if (count == 0) content_ = nullptr;
      if (count > 0) archive_write_data(handle_.get(), buffer_.data(), count);
    } else if (next_ != entries_.end()) {
      const auto& [path, entry] = *next_++;
      return StartMember(path, entry);
    } else {
      archive_write_close(handle_.get());
      is_closed_ = true;
    }
    return absl::OkStatus();
  }

  absl::Status StartMember(const std::string& path, const Entry& entry) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> member(archive_entry_new(), archive_entry_free);
    const mode_t type = entry.kind == Entry::kFolder ? S_IFDIR : entry.kind == Entry::kFile ? S_IFREG : S_IFLNK;
    archive_entry_copy_pathname(member.get(), path.empty() ? "." : path.c_str());
    archive_entry_set_mode(member.get(), type | entry.mode);
    archive_entry_set_mtime(member.get(), std::max<int64_t>(entry.mtime, 0), 0);
    archive_entry_set_size(member.get(), 0);
    if (entry.kind == Entry::kLink) archive_entry_copy_symlink(member.get(), entry.target.c_str());
    if (entry.kind == Entry::kFile) {
      const std::string& first = entry.inode.empty() ? path : first_names_.emplace(entry.inode, path).first->second;
      if (first == path) {
        archive_entry_set_size(member.get(), entry.content.size);
        content_ = ReadPart(entry.content);
      } else {
        archive_entry_copy_hardlink(member.get(), first.c_str());
      }
    }
    if (IsUsable(archive_write_header(handle_.get(), member.get()), handle_.get())) return absl::OkStatus();
    return BadInput("cannot archive ", path, ": ", ArchiveProblem(handle_.get()));
  }

  const Entries entries_;
  Entries::const_iterator next_;
  std::map<std::string, std::string> first_names_;  // By inode.
  ByteSource content_;
  std::vector<char> buffer_ = std::vector<char>(kTarBufferBytes);
  std::string written_;
  size_t taken_ = 0;
  bool is_closed_ = false;
  std::unique_ptr<archive, int (*)(archive*)> handle_{archive_write_new(), archive_write_free};
};

}  // namespace

ByteSource Decompressed(ByteSource source) {
  return [reader = std::make_shared<ArchiveReader>(std::move(source), /*is_tar=*/false)](
             std::span<char> buffer) -> absl::StatusOr<size_t> {
    if (!reader->is_open()) RETURN_IF_ERROR(reader->Next().status());
    return reader->Read(buffer);
  };
}

absl::Status ScanTar(const FilePart& tar, absl::FunctionRef<bool(const std::string&)> wants_more) {
  ArchiveReader reader(ReadPart(tar), /*is_tar=*/true);
  while (true) {
    ASSIGN_OR_RETURN(archive_entry* const member, reader.Next());
    if (member == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string path, MemberPath(archive_entry_pathname(member)));
    if (!wants_more(path)) return absl::OkStatus();
  }
}

bool IsTar(const FilePart& file) {
  return ArchiveReader(ReadPart(file), /*is_tar=*/true).Next().value_or(nullptr) != nullptr;
}

absl::StatusOr<Entries> ReadTar(const FilePart& tar, Spool& spool) {
  ArchiveReader reader(ReadPart(tar), /*is_tar=*/true);
  Entries entries;
  for (size_t count = 0; count <= kMaxTarMembers; ++count) {
    ASSIGN_OR_RETURN(archive_entry* const member, reader.Next());
    if (member == nullptr) return entries;
    ASSIGN_OR_RETURN(const std::string path, MemberPath(archive_entry_pathname(member)));
    Entry entry{.mode = archive_entry_perm(member) & ALLPERMS, .mtime = archive_entry_mtime(member)};
    const mode_t type = archive_entry_filetype(member);
    if (const char* other = archive_entry_hardlink(member)) {
      const auto original = entries.find(TreePath(other));
      if (original == entries.end() || original->second.kind == Entry::kFolder)
        return BadInput(path, " is a hard link to ", other, ", which is not an earlier file of the archive");
      entry = original->second;
    } else if (type == AE_IFLNK && archive_entry_symlink(member) != nullptr) {
      entry.kind = Entry::kLink;
      entry.target = archive_entry_symlink(member);
    } else if (type == AE_IFREG) {
      entry.kind = Entry::kFile;
      entry.content = {tar.file, tar.offset + archive_filter_bytes(reader.handle(), 0), archive_entry_size(member)};
      if (entry.content.size > Spool::kMaxBytes) return BadInput(path, " exceeds ", Spool::kMaxBytes >> 30, " GiB");
      if (archive_filter_count(reader.handle()) > 1 || archive_entry_sparse_count(member) > 0) {
        ASSIGN_OR_RETURN(entry.content, spool.Append([&](std::span<char> buffer) { return reader.Read(buffer); }));
      }
      if (entry.content.size > 0) entry.inode = absl::StrCat(entry.content.file.string(), ":", entry.content.offset);
    } else if (type != AE_IFDIR) {
      continue;
    }
    if (path.empty() && entry.kind != Entry::kFolder) return BadInput("the archive's root is not a folder");
    entries[path] = std::move(entry);
  }
  return BadInput("the archive has more than ", kMaxTarMembers, " members");
}

ByteSource WriteTar(Entries entries) {
  return [writer = std::make_shared<TarWriter>(std::move(entries))](std::span<char> buffer) {
    return writer->Read(buffer);
  };
}

absl::Status CheckNotWhiteout(std::string_view path) {
  if (!absl::StrContains(absl::StrCat("/", path), "/.wh.")) return absl::OkStatus();
  return BadInput("a layer cannot hold /", path, ": a name that starts with \".wh.\" marks a deletion");
}

}  // namespace baton::oci
