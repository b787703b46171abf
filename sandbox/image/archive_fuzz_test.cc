// Whatever the archive reader accepts must be a sound layer, which unpacks inside its root.
#include <archive.h>
#include <archive_entry.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/unique_fd.h"
#include "sandbox/image/archive_reader.h"
#include "sandbox/image/erofs_index.h"
#include "sandbox/image/unpack.h"
#include "tools/fuzz/fuzz.h"

namespace baton::image {
namespace {

constexpr size_t kTarBlock = 512;

// Nearly every change to a header would otherwise be refused for its checksum alone.
void RepairChecksums(std::string& tar) {
  for (size_t at = 0; at + kTarBlock <= tar.size(); at += kTarBlock) {
    if (tar.compare(at + 257, 5, "ustar") != 0) continue;
    tar.replace(at + 148, 8, 8, ' ');
    unsigned sum = 0;
    for (size_t index = 0; index < kTarBlock; ++index) sum += static_cast<unsigned char>(tar[at + index]);
    for (int digit = 5; digit >= 0; --digit, sum /= 8) tar[at + 148 + digit] = static_cast<char>('0' + sum % 8);
  }
}

// Each entry must be reached by plain names, through real folders, and nothing else may appear beside the root.
void CheckUnpacksInside(const proto::Layer& layer) {
  const ScratchFolder scratch;
  const fs::path root = scratch.path() / "root";
  for (int index = 1; index < layer.entries_size(); ++index) {
    for (const std::string_view name : absl::StrSplit(PathOf(layer, index), '/'))
      CHECK(!name.empty() && name != "." && name != "..") << PathOf(layer, index);
  }
  const std::string zeros(kBlockBytes, '\0');
  const auto next = [&](int64_t most) -> absl::StatusOr<std::string_view> {
    return std::string_view(zeros).substr(0, most);
  };
  if (!UnpackTree(layer, next, root).ok()) return;  // Its file system may lack extended attributes.
  CHECK_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
  for (int index = 1; index < layer.entries_size(); ++index) {
    const fs::path folder = fs::canonical(root) / PathOf(layer, layer.entries(index).parent()) / "";
    if (folder.native().size() < kMaxPathBytes)
      CHECK(fs::canonical(folder) / "" == folder.lexically_normal()) << folder;
  }
}

void ReadAndCheck(std::string tar) {
  RepairChecksums(tar);
  std::string_view rest = tar;
  const ByteSource source = [&](std::span<char> buffer) {
    const size_t count = rest.copy(buffer.data(), std::min(buffer.size(), 1 + tar.size() % 3000));
    rest.remove_prefix(count);
    return count;
  };
  const UniqueFd spool(::memfd_create("spool", MFD_CLOEXEC));
  const absl::StatusOr<Draft> draft = ReadArchive(source, spool.get(), /*max_bytes=*/1 << 20);
  CHECK(draft.ok() || absl::IsInvalidArgument(draft.status())) << draft.status();
  if (!draft.ok()) return;
  CHECK(rest.empty());
  CHECK_OK(CheckEntries(draft->layer));
  for (int index = 0; index < draft->layer.entries_size(); ++index) {
    std::string content(draft->layer.entries(index).size(), '\0');
    CHECK_OK(draft->read(index, 0, content));
  }
  CHECK_EQ(MakeErofsIndex(draft->layer, 0).size() % kBlockBytes, 0U);
  CheckUnpacksInside(draft->layer);
}

struct SeedEntry {
  std::string path;
  mode_t type = AE_IFREG;
  std::string text;  // Its content, its target, or without a type what it is a hard link to.
};

std::string SeedArchive(const std::vector<SeedEntry>& entries, int format, int filter) {
  std::string tar(1 << 16, '\0');
  size_t size = 0;
  archive* writer = archive_write_new();
  archive_write_set_format(writer, format);
  archive_write_add_filter(writer, filter);
  archive_write_set_bytes_in_last_block(writer, 1);
  archive_write_open_memory(writer, tar.data(), tar.size(), &size);
  for (const SeedEntry& seed : entries) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, seed.path.c_str());
    archive_entry_set_mode(entry, seed.type | 04755);
    archive_entry_set_mtime(entry, 1, seed.type == AE_IFDIR ? 2 : 0);
    archive_entry_set_size(entry, seed.type == AE_IFREG ? std::ssize(seed.text) : 0);
    if (seed.type == AE_IFLNK) archive_entry_set_symlink(entry, seed.text.c_str());
    if (seed.type == 0) archive_entry_set_hardlink(entry, seed.text.c_str());
    CHECK_EQ(archive_write_header(writer, entry), ARCHIVE_OK) << seed.path;
    if (seed.type == AE_IFREG) archive_write_data(writer, seed.text.data(), seed.text.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return tar.substr(0, size);
}

}  // namespace
}  // namespace baton::image

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  baton::image::ReadAndCheck({reinterpret_cast<const char*>(data), size});
  return 0;
}

std::vector<std::string> FuzzSeeds() {
  const std::vector<std::vector<baton::image::SeedEntry>> trees = {
      {{"a", AE_IFDIR}, {"a/b", AE_IFREG, "text"}, {"c", 0, "a/b"}, {"d", AE_IFLNK, ".."}, {"e/f", AE_IFREG, "x"}},
      {{"a/.wh.b"}, {"a/b/c"}, {"a/.wh..wh..opq"}, {"/.wh.d"}, {"./e", AE_IFIFO}, {"e/./f"}},
      {{"a", AE_IFLNK, ".."}, {"a/b"}},
      {{"a/b"},
       {"a", AE_IFLNK, ".."},
       {"a", AE_IFDIR},
       {"a/.,/b"},
       {std::string(120, 'n'), AE_IFLNK, std::string(120, 't')}},
  };
  std::vector<std::string> seeds;
  for (const auto& tree : trees) {
    for (const int format : {ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE, ARCHIVE_FORMAT_TAR_GNUTAR})
      seeds.push_back(baton::image::SeedArchive(tree, format, ARCHIVE_FILTER_NONE));
  }
  for (const int filter : {ARCHIVE_FILTER_GZIP, ARCHIVE_FILTER_ZSTD})
    seeds.push_back(baton::image::SeedArchive(trees[0], ARCHIVE_FORMAT_TAR_GNUTAR, filter));
  return seeds;
}
