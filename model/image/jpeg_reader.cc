#include <csetjmp>
#include <cstdio>
#include <string>

// These need <cstdio>, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "model/image/format_reader.h"

namespace baton {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr std::string_view kExifPrefix("Exif\0\0", 6);

// Quirks of real encoders. After any other warning libjpeg would go on with made-up pixels.
bool IsHarmlessWarning(int code) {
  return code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
         code == JWRN_NOT_SEQUENTIAL;
}

// CMYK to RGB, in place. Files hold the inks inverted, as Photoshop writes them.
void MixInks(std::vector<uint8_t>& values) {
  const size_t pixels = values.size() / 4;
  for (size_t i = 0; i < pixels; ++i) {
    const int lightness = values[4 * i + 3];
    for (int c = 0; c < 3; ++c) values[3 * i + c] = (values[4 * i + c] * lightness + 127) / 255;
  }
  values.resize(3 * pixels);
}

class JpegReader : public FormatReader {
 public:
  explicit JpegReader(std::string_view file) : file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = Fail;
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      if (level < 0 && !IsHarmlessWarning(jpeg->err->msg_code)) Fail(jpeg);
    };
    progress_.progress_monitor = LimitScans;
  }

  ~JpegReader() override { jpeg_destroy_decompress(&jpeg_); }

  std::string_view name() const override { return "JPEG"; }

  absl::StatusOr<StoredHeader> ReadHeader() override {
    RETURN_IF_ERROR(Guarded([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file_.data()), file_.size());
      jpeg_set_marker_processor(&jpeg_, kExifMarker, FindExif);
      jpeg_read_header(&jpeg_, TRUE);
    }));
    // Browsers refuse both. An arithmetic decoder also cannot tell that its data has run out.
    if (jpeg_.arith_code) return BadInput("arithmetic coding is not supported");
    if (jpeg_.data_precision != 8) return BadInput(jpeg_.data_precision, "-bit samples are not supported");
    if (jpeg_.jpeg_color_space == JCS_UNKNOWN) return BadInput(jpeg_.num_components, " channels are not supported");
    return StoredHeader{.size = {static_cast<int>(jpeg_.image_width), static_cast<int>(jpeg_.image_height)},
                        .exif = exif_};
  }

  absl::StatusOr<std::vector<uint8_t>> ReadPixels() override {
    const bool has_inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_.dct_method = JDCT_ISLOW;  // Integer arithmetic, with one result on every instruction set.
    RETURN_IF_ERROR(Guarded([&] { jpeg_start_decompress(&jpeg_); }));
    const size_t row_bytes = static_cast<size_t>(jpeg_.output_width) * jpeg_.output_components;
    std::vector<uint8_t> values(row_bytes * jpeg_.output_height);
    RETURN_IF_ERROR(Guarded([&] {
      while (jpeg_.output_scanline < jpeg_.output_height) {
        JSAMPROW row = &values[jpeg_.output_scanline * row_bytes];
        jpeg_read_scanlines(&jpeg_, &row, 1);
      }
      jpeg_finish_decompress(&jpeg_);
    }));
    if (has_inks) MixInks(values);
    return values;
  }

 private:
  // libjpeg's errors jump out of `calls`, which must therefore hold nothing that has a destructor.
  [[gnu::noinline]] absl::Status Guarded(absl::FunctionRef<void()> calls) {
    if (setjmp(on_error_) != 0) return BadInput(error_);
    calls();
    return absl::OkStatus();
  }

  static void Fail(j_common_ptr jpeg) {
    JpegReader& self = *static_cast<JpegReader*>(jpeg->client_data);
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    self.error_ = jpeg->err->msg_code == JWRN_JPEG_EOF ? kTruncatedImage : message;
    std::longjmp(self.on_error_, 1);
  }

  static void LimitScans(j_common_ptr jpeg) {
    JpegReader& self = *static_cast<JpegReader*>(jpeg->client_data);
    if (self.jpeg_.input_scan_number <= kMaxJpegScans) return;
    self.error_ = absl::StrCat("it has more than ", kMaxJpegScans, " scans");
    std::longjmp(self.on_error_, 1);
  }

  // Unlike jpeg_save_markers, this allocates nothing, however many segments there are.
  static boolean FindExif(j_decompress_ptr jpeg) {
    JpegReader& self = *static_cast<JpegReader*>(jpeg->client_data);
    jpeg_source_mgr& source = *jpeg->src;
    const uint8_t* start = source.next_input_byte;
    if (source.bytes_in_buffer < 2) ERREXIT(jpeg, JWRN_JPEG_EOF);
    const size_t length = start[0] << 8 | start[1];  // It counts itself.
    if (length < 2) ERREXIT(jpeg, JERR_BAD_LENGTH);
    if (length > source.bytes_in_buffer) ERREXIT(jpeg, JWRN_JPEG_EOF);
    const std::string_view segment(reinterpret_cast<const char*>(start + 2), length - 2);
    if (self.exif_.empty() && segment.starts_with(kExifPrefix)) self.exif_ = segment.substr(kExifPrefix.size());
    source.next_input_byte += length;
    source.bytes_in_buffer -= length;
    return TRUE;
  }

  std::string_view file_;
  std::string_view exif_;
  std::string error_;
  std::jmp_buf on_error_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  jpeg_decompress_struct jpeg_ = {};
};

}  // namespace

std::unique_ptr<FormatReader> NewJpegReader(std::string_view file) { return std::make_unique<JpegReader>(file); }

}  // namespace baton
