#include "trainer/manifest.h"

#include <fstream>

#include "absl/strings/str_replace.h"
#include "base/files.h"
#include "base/testing.h"

namespace baton {
namespace {

auto IsDamageTo(const fs::path& file) {
  return StatusIs(absl::StatusCode::kDataLoss, testing::HasSubstr(file.filename()));
}

class ManifestTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(WriteFileAtomically(weights_, "the weights"));
    ASSERT_OK(WriteManifest(folder_.path()));
    ASSERT_OK(Verify());
  }

  absl::Status Verify() const { return VerifyManifest(folder_.path()); }

  ScratchFolder folder_;
  const fs::path weights_ = folder_.path() / "state/weights";
  const fs::path manifest_ = folder_.path() / kManifestFile;
};

TEST_F(ManifestTest, FindsAFileThatIsChangedCutOrMissing) {
  for (const char* content : {"the weighus", "the", "", "the weights and more"}) {
    std::ofstream(weights_) << content;
    EXPECT_THAT(Verify(), IsDamageTo(weights_));
  }
  fs::remove(weights_);
  EXPECT_THAT(Verify(), IsDamageTo(weights_));
  EXPECT_THAT(VerifyManifest(folder_.path() / "absent"), IsDamageTo(manifest_));
}

TEST_F(ManifestTest, FindsAnyFlippedBitOfItsOwnOutsideTheVersion) {
  ASSERT_OK_AND_ASSIGN(const std::string whole, ReadFile(manifest_));
  const size_t version = whole.find('1');
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    if (bit / 8 == version || whole[bit / 8] == ' ' || whole[bit / 8] == '\n') continue;
    std::string flipped = whole;
    flipped[bit / 8] ^= 1 << bit % 8;
    std::fstream(manifest_) << flipped;
    ASSERT_THAT(Verify(), StatusIs(absl::StatusCode::kDataLoss)) << flipped;
  }
}

TEST_F(ManifestTest, CallsANewerFormatBadInput) {
  ASSERT_OK_AND_ASSIGN(const std::string whole, ReadFile(manifest_));
  std::ofstream(manifest_) << absl::StrReplaceAll(whole, {{R"("version": 1)", R"("version": 3)"}});
  EXPECT_THAT(Verify(), IsBadInput("newer Baton"));
}

}  // namespace
}  // namespace baton
