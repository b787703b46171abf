#include <png.h>

#include <csetjmp>
#include <cstring>
#include <string>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "model/image/format_reader.h"

namespace baton {
namespace {

// libpng inflates whatever follows the last row, which may expand a thousandfold, only to throw it away.
constexpr size_t kMaxBytesAfterLastRow = 16 << 10;

// RGBA to RGB, in place.
void BlendOverWhite(std::vector<uint8_t>& values) {
  const size_t pixels = values.size() / 4;
  for (size_t i = 0; i < pixels; ++i) {
    const int alpha = values[4 * i + 3];
    for (int c = 0; c < 3; ++c) values[3 * i + c] = (values[4 * i + c] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
  values.resize(3 * pixels);
}

class PngReader : public FormatReader {
 public:
  explicit PngReader(std::string_view file)
      : unread_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Fail, [](png_struct*, const char*) {})),
        info_(png_create_info_struct(png_)) {}

  ~PngReader() override { png_destroy_read_struct(&png_, &info_, nullptr); }

  std::string_view name() const override { return "PNG"; }

  absl::StatusOr<StoredHeader> ReadHeader() override {
    if (info_ == nullptr) return BadInput("out of memory");
    RETURN_IF_ERROR(Guarded([&] {
      png_set_read_fn(png_, this, Read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // The caller's limits have the clearer message.
      // Text and colour profiles are compressed too, so they are skipped unread.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<const png_byte*>("eXIf"), 1);
      png_read_info(png_, info_);
    }));
    size_ = {static_cast<int>(png_get_image_width(png_, info_)), static_cast<int>(png_get_image_height(png_, info_))};
    png_byte* exif = nullptr;
    png_uint_32 exif_size = 0;
    png_get_eXIf_1(png_, info_, &exif_size, &exif);
    return StoredHeader{.size = size_, .exif = {reinterpret_cast<const char*>(exif), exif_size}};
  }

  absl::StatusOr<std::vector<uint8_t>> ReadPixels() override {
    int passes = 0;
    RETURN_IF_ERROR(Guarded([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    }));
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    std::vector<uint8_t> values(row_bytes * size_.height);
    RETURN_IF_ERROR(Guarded([&] {
      reading_rows_ = true;
      for (int pass = 0; pass < passes; ++pass) {
        for (int y = 0; y < size_.height; ++y) png_read_row(png_, &values[y * row_bytes], nullptr);
      }
      reading_rows_ = false;
      png_read_end(png_, nullptr);
    }));
    if (png_get_channels(png_, info_) == 4) BlendOverWhite(values);
    return values;
  }

 private:
  // libpng's errors jump out of `calls`, which must therefore hold nothing that has a destructor.
  [[gnu::noinline]] absl::Status Guarded(absl::FunctionRef<void()> calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) return BadInput(error_);
    calls();
    return absl::OkStatus();
  }

  static void Fail(png_struct* png, const char* message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void Read(png_struct* png, png_byte* out, size_t size) {
    PngReader& self = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (size > self.unread_.size()) png_error(png, kTruncatedImage);
    if (self.IsPastLastRow()) self.bytes_after_last_row_ += size;
    if (self.bytes_after_last_row_ > kMaxBytesAfterLastRow) png_error(png, "it holds more pixels than its header says");
    std::memcpy(out, self.unread_.data(), size);
    self.unread_.remove_prefix(size);
  }

  bool IsPastLastRow() const {
    return reading_rows_ && (png_get_current_row_number(png_) == static_cast<png_uint_32>(size_.height) ||
                             png_get_current_pass_number(png_) == PNG_INTERLACE_ADAM7_PASSES);
  }

  std::string_view unread_;
  std::string error_;
  png_struct* png_;
  png_info* info_;
  ImageSize size_;
  bool reading_rows_ = false;
  size_t bytes_after_last_row_ = 0;
};

}  // namespace

std::unique_ptr<FormatReader> NewPngReader(std::string_view file) { return std::make_unique<PngReader>(file); }

}  // namespace baton
