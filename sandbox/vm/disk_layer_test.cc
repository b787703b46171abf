#include "sandbox/vm/disk_layer.h"

#include <fcntl.h>

#include <random>

#include "base/files.h"
#include "base/subprocess.h"
#include "base/testing.h"
#include "sandbox/vm/ext4.h"
#include "sandbox/vm/saved_files.h"

namespace baton::vm {
namespace {

// A real file system of the data disk's kind, filled by its maker.
class DiskLayerTest : public testing::Test {
 protected:
  void SetUp() override {
    const fs::path upper = scratch_.path() / "tree/upper";
    ASSERT_OK(WriteFileAtomically(upper / "folder/large", large_));
    for (int i = 0; i < 200; ++i)
      ASSERT_OK(WriteFileAtomically(upper / absl::StrCat("a-file-with-a-long-name-", i), "x"));
    fs::create_symlink(std::string(100, 't'), upper / "long");
    fs::create_symlink("folder", upper / "short");
    fs::create_hard_link(upper / "folder/large", upper / "same");
    const auto made =
        RunAndCapture({.argv = {"/sbin/mke2fs", "-qF", "-b4096", "-I256", "-N512", "-O",
                                "none,extent,filetype,ext_attr", "-d", upper.parent_path(), path_, "2M"}});
    if (!made.ok() || made->exit_code != 0) GTEST_SKIP() << "needs mke2fs";
  }

  UniqueFd Open() const { return UniqueFd(::open(path_.c_str(), O_RDWR | O_CLOEXEC)); }

  const ScratchFolder scratch_;
  const fs::path path_ = scratch_.path() / "disk";
  const std::string large_ = std::string(9000, 'a') + std::string(20'000, '\0') + "end";
};

// Reads whatever it can reach, and returns how many names that was.
int ReadEverything(Ext4& disk, uint32_t number, int depth) {
  const Ext4::Inode inode = disk.Find(number);
  std::string content(std::min<int64_t>(inode.info.st_size, 40'000), '\0');
  disk.Read(inode, 0, content);
  disk.HasUserAttribute(inode, "overlay.opaque", "y");
  int names = 0;
  for (const auto& [name, child] : depth < 20 ? disk.List(inode) : std::map<std::string, uint32_t>()) {
    EXPECT_TRUE(!name.empty() && name != ".." && name.find('/') == std::string::npos);
    names += 1 + ReadEverything(disk, child, depth + 1);
  }
  return names;
}

TEST_F(DiskLayerTest, ReadsFilesHolesAndLinks) {
  const std::unique_ptr<sandbox::LayerFolder> layer = OpenDiskLayer(Open());
  EXPECT_EQ(layer->List()->size(), 204U);
  const auto read = [&](const std::string& name) { return *layer->Read(name, *layer->Describe(name)); };
  EXPECT_EQ(read("same"), large_);
  EXPECT_EQ(read("short"), "folder");
  EXPECT_EQ(read("long"), std::string(100, 't'));
  EXPECT_FALSE(layer->Describe("absent"));
  EXPECT_THAT(*(*layer->Open("folder"))->List(), testing::ElementsAre("large"));
}

TEST_F(DiskLayerTest, MakesALayerWithinItsLimit) {
  const absl::StatusOr<image::Draft> draft = DraftDiskLayer(Open(), 30'000);
  ASSERT_OK(draft.status());
  EXPECT_OK(image::CheckEntries(draft->layer));
  EXPECT_TRUE(absl::IsInvalidArgument(DraftDiskLayer(Open(), 20'000).status()));
}

TEST_F(DiskLayerTest, AnyDamageGivesASoundLayerOrARefusal) {
  const std::string sound = *ReadFile(path_);
  std::vector<int64_t> used;
  for (int64_t at = 0; at < std::ssize(sound); ++at) {
    if (sound[at] != '\0' && sound[at] != 'a' && sound[at] != '\xff') used.push_back(at);
  }
  std::mt19937 random(1);
  const UniqueFd file = Open();
  int changed = 0;
  for (int round = 0; round < 200; ++round) {
    std::vector<int64_t> places(100);
    for (int64_t& at : places) {
      at = used[random() % used.size()] + static_cast<int64_t>(random() % 3);
      const char byte = static_cast<char>(random() % 2 == 0 ? random() : random() % 16);
      ASSERT_EQ(::pwrite(file.get(), &byte, 1, at), 1);
    }
    Ext4 disk(Open(), /*max_reads=*/5000);
    changed += ReadEverything(disk, Ext4::kRoot, 0) != 207 ? 1 : 0;
    EXPECT_OK(disk.status());
    const absl::StatusOr<image::Draft> draft = DraftDiskLayer(Open(), 1 << 20);
    EXPECT_TRUE(draft.ok() ? image::CheckEntries(draft->layer).ok() : absl::IsInvalidArgument(draft.status())) << round;
    for (const int64_t at : places) ASSERT_EQ(::pwrite(file.get(), &sound[at], 1, at), 1);
  }
  EXPECT_GT(changed, 50);
}

TEST_F(DiskLayerTest, GoesThroughTheBlobStoreUnchangedAndWithinItsBound) {
  const BlobStore blobs(scratch_.path() / "blobs");
  const absl::StatusOr<SavedFile> saved = SaveFile(Open().get(), blobs);
  ASSERT_OK(saved.status());
  const UniqueFd copy(::open((scratch_.path() / "copy").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  EXPECT_TRUE(absl::IsDataLoss(LoadFile(*saved, blobs, saved->bytes() - 1, copy.get())));
  ASSERT_OK(LoadFile(*saved, blobs, saved->bytes(), copy.get()));
  EXPECT_TRUE(*ReadFile(scratch_.path() / "copy") == *ReadFile(path_));
}

TEST(SavedMachineTest, ANewerFormatIsRefused) {
  proto::SavedMachine machine;
  machine.set_version(kSavedMachineVersion + 1);
  EXPECT_TRUE(absl::IsFailedPrecondition(ParseSavedMachine(machine.SerializeAsString()).status()));
  EXPECT_TRUE(absl::IsDataLoss(ParseSavedMachine("").status()));
}

}  // namespace
}  // namespace baton::vm
