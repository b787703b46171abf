#include "storage/blob_store.h"

#include <map>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/testing.h"

namespace baton {
namespace {

constexpr char kAbcId[] = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";  // FIPS 180's example.

class BlobStoreTest : public ::testing::Test {
 protected:
  const ScratchFolder scratch_;
  const BlobStore store_{scratch_.path() / "blobs"};
  const fs::path abc_path_ = scratch_.path() / "blobs/ba" / kAbcId;
};

TEST_F(BlobStoreTest, NamesABlobByItsHash) {
  EXPECT_THAT(store_.Get(kAbcId), StatusIs(absl::StatusCode::kNotFound));
  EXPECT_THAT(store_.Put("abc"), IsOkAndHolds(kAbcId));
  EXPECT_THAT(store_.Get(kAbcId), IsOkAndHolds("abc"));
  ASSERT_OK_AND_ASSIGN(const std::string empty, store_.Put(""));
  EXPECT_THAT(store_.Get(empty), IsOkAndHolds(""));
}

TEST_F(BlobStoreTest, RefusesWhatIsNoId) {
  EXPECT_THAT(store_.Get(""), IsBadInput("not a blob id"));
  EXPECT_THAT(store_.Get("../" + std::string(61, 'a')), IsBadInput("not a blob id"));
}

TEST_F(BlobStoreTest, DetectsDamageAndRepairsItOnPut) {
  ASSERT_OK(WriteFileAtomically(abc_path_, "abd"));
  EXPECT_THAT(store_.Get(kAbcId), StatusIs(absl::StatusCode::kDataLoss));
  ASSERT_OK(store_.Put("abc"));
  EXPECT_THAT(store_.Get(kAbcId), IsOkAndHolds("abc"));
}

TEST_F(BlobStoreTest, WritersMayRace) {
  std::vector<std::jthread> writers(8);
  for (std::jthread& writer : writers) {
    writer = std::jthread([&] {
      EXPECT_OK(store_.Put("abc"));
      EXPECT_THAT(store_.Get(kAbcId), IsOkAndHolds("abc"));
    });
  }
  writers.clear();
  EXPECT_EQ(std::distance(fs::directory_iterator(abc_path_.parent_path()), {}), 1);
}

TEST(BlobStoreCollectTest, SparesWhatIsNamedOrWasPutAgainLately) {
  const ScratchFolder scratch;
  const BlobStore store(scratch.path());
  std::map<std::string, std::string> ids;
  for (const char* bytes : {"named", "put again", "forgotten"}) {
    const std::string& id = ids[bytes] = *store.Put(bytes);
    fs::last_write_time(scratch.path() / id.substr(0, 2) / id,
                        fs::file_time_type::clock::now() - std::chrono::hours(2));
  }
  ASSERT_OK(store.Put("put again"));
  ASSERT_OK(store.Collect({ids["named"]}, absl::Now() - absl::Hours(1)));
  for (const auto& [bytes, id] : ids) EXPECT_EQ(store.Get(id).ok(), bytes != "forgotten") << bytes;
}

}  // namespace
}  // namespace baton
