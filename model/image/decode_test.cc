#include "model/image/decode.h"

#include "base/json.h"
#include "base/random.h"
#include "base/testing.h"
#include "model/image/test_images.h"

namespace baton {
namespace {

using namespace std::string_literals;

constexpr ImageSize kStoredSize = {19, 13};

std::string Deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string deflated(size, 0);
  compress(reinterpret_cast<Bytef*>(deflated.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()),
           bytes.size());
  return deflated.substr(0, size);
}

// Of 8-bit grey. `rows` has a filter byte before each row.
std::string GreyPng(uint32_t width, uint32_t height, const std::string& rows, bool interlaced = false) {
  return "\x89PNG\r\n\x1a\n" +
         PngChunk("IHDR", BigEndian(width) + BigEndian(height) + "\10\0\0\0"s + char(interlaced)) +
         PngChunk("IDAT", Deflated(rows)) + PngChunk("IEND", "");
}

// baseline.jpg with bytes replaced, from `offset` in its frame header on.
std::string WithFrameBytes(size_t offset, const std::string& bytes) {
  std::string file = TestImage("baseline.jpg");
  return file.replace(file.find("\xff\xc0") + offset, bytes.size(), bytes);
}

std::vector<uint8_t> Pixels(const std::string& file) { return DecodeImage(file).value().values; }

TEST(DecodeImage, AgreesWithPillowOnEveryKindOfFile) {
  const Json expected = ParseJson(TestImage("expected.json")).value()["decoded"];
  ASSERT_EQ(expected.size(), 24);
  for (const auto& [name, picture] : expected.items()) {
    SCOPED_TRACE(name);
    ASSERT_OK_AND_ASSIGN(const RgbImage image, DecodeImage(TestImage(name)));
    EXPECT_EQ(image.size, (ImageSize{picture["width"], picture["height"]}));
    EXPECT_EQ(Crc32(image.values), picture["crc32"]);
    EXPECT_THAT(ReadImageSize(TestImage(name)), IsOkAndHolds(image.size));
  }
  EXPECT_EQ(Pixels(TestImage("interlaced.png")), Pattern(kStoredSize).values);
}

TEST(DecodeImage, RefusesEveryTruncationInSilence) {
  ::testing::internal::CaptureStderr();
  for (const char* name : {"palette.png", "interlaced.png", "turned6.jpg", "progressive.jpg", "restarts.jpg"}) {
    const std::string file = TestImage(name);
    for (size_t size = 4; size < file.size(); ++size) {
      EXPECT_THAT(DecodeImage(file.substr(0, size)), IsBadInput("image: the file is truncated")) << name << " " << size;
    }
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST(DecodeImage, RefusesDamagedPixelsThatTheHeaderHides) {
  std::string png = TestImage("rgb.png"), jpeg = TestImage("baseline.jpg");
  png[png.size() - 30] ^= 1;
  jpeg.erase(jpeg.size() - 60, 58);
  for (const std::string& file : {png, jpeg, GreyPng(19, 13, std::string(100, 0))}) {
    EXPECT_THAT(ReadImageSize(file), IsOkAndHolds(kStoredSize));
    EXPECT_THAT(DecodeImage(file), IsBadInput("cannot read the"));
  }
}

TEST(DecodeImage, ForgivesWhatViewersForgiveInSilence) {
  ::testing::internal::CaptureStderr();
  const std::string png = TestImage("rgb.png"), jpeg = TestImage("baseline.jpg");
  EXPECT_EQ(Pixels(png + "trailer"), Pixels(png));
  EXPECT_EQ(Pixels(std::string(png).insert(33, PngChunk("iCCP", "bad") + PngChunk("eXIf", "x"))), Pixels(png));
  EXPECT_EQ(Pixels(GreyPng(1, 1, "\0\7surplus"s)), std::vector<uint8_t>(3, 7));
  EXPECT_EQ(Pixels(jpeg + "trailer"), Pixels(jpeg));
  EXPECT_EQ(Pixels(std::string(jpeg).insert(jpeg.find("\xff\xc0"), "padding")), Pixels(jpeg));
  EXPECT_EQ(Pixels(std::string(jpeg).insert(2, "\xff\xe1\0\20Exif\0\0MM\0*\xff\xff\xff\xff"s)), Pixels(jpeg));
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST(DecodeImage, FindsExifAfterOtherMetadata) {
  const std::string jpeg = TestImage("turned6.jpg");
  EXPECT_EQ(Pixels(std::string(jpeg).insert(2, "\xff\xe1\0\5xmp"s)), Pixels(jpeg));
}

TEST(DecodeImage, StopsAtDataBeyondTheLastRow) {
  std::string noise;
  for (int i = 0; i < 100'000; ++i) noise += static_cast<char>(RandomBits(1, i));
  for (const bool interlaced : {false, true}) {
    EXPECT_THAT(DecodeImage(GreyPng(1, 1, "\0\0"s + noise, interlaced)), IsBadInput("more pixels than its header"));
  }
  for (size_t row = 0; row < 4; ++row) noise[row * 25'000] = 0;
  EXPECT_OK(DecodeImage(GreyPng(24'999, 4, noise)));
}

TEST(DecodeImage, LimitsTheScansOfAJpeg) {
  // One block of grey, then scans that each say again that it has no detail. The one Huffman code is 0.
  const std::string codes = "\1" + std::string(16, 0);
  std::string file = "\xff\xd8\xff\xdb\0\x43\0"s + std::string(64, 1) + "\xff\xc2\0\13\10\0\10\0\10\1\1\x11\0"s +
                     "\xff\xc4\0\x26\0"s + codes + "\x10" + codes + "\xff\xda\0\10\1\1\0\0\0\0\x7f"s;
  const std::string scan = "\xff\xda\0\10\1\1\0\1\x3f\0\x7f"s;
  for (int scans = 1; scans < kMaxJpegScans; ++scans) file += scan;
  EXPECT_EQ(Pixels(file + "\xff\xd9"), std::vector<uint8_t>(8 * 8 * 3, 128));
  EXPECT_THAT(DecodeImage(file + scan + "\xff\xd9"), IsBadInput("more than 64 scans"));
}

TEST(ReadImageSize, RefusesWhatIsBeyondTheLimits) {
  EXPECT_THAT(ReadImageSize(GreyPng(kMaxImageSide, 1024, "")), IsOkAndHolds(ImageSize{kMaxImageSide, 1024}));
  const std::pair<std::string, std::string> cases[] = {
      {GreyPng(kMaxImageSide, 1025, ""), "32768x1025 pixels; the limits are 32768 a side and 33554432 in all"},
      {GreyPng(1, kMaxImageSide + 1, ""), "1x32769 pixels"},
      {GreyPng(0x7fffffff, 0x7fffffff, ""), "2147483647x2147483647 pixels"},
      {GreyPng(0, 1, ""), "cannot read the PNG image"},
      {WithFrameBytes(5, BigEndian(6000 << 16 | 8000)), "8000x6000 pixels"},
      {WithFrameBytes(5, BigEndian(0)), "cannot read the JPEG image"},
      {WithFrameBytes(1, "\xc9"), "arithmetic coding is not supported"},
      {WithFrameBytes(4, "\14"), "12-bit samples are not supported"},
      {TestImage("rgb.png") + std::string(kMaxImageBytes, 0), "the limit is 32 MiB"},
      {"", "must be PNG or JPEG, but it is empty"},
      {"GIF89a", "but it is GIF"},
      {"RIFF....WEBPVP8 ", "but it is WebP"},
      {"<svg/>", "but it is SVG"},
      {"x", "must be PNG or JPEG"},
  };
  for (const auto& [file, cause] : cases) {
    EXPECT_THAT(ReadImageSize(file), IsBadInput(cause));
    EXPECT_THAT(DecodeImage(file), IsBadInput(cause));
  }
}

}  // namespace
}  // namespace baton
