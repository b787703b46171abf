#include "model/image/decode.h"

#include <string>
#include <utility>

#include "base/status.h"
#include "model/image/format_reader.h"
#include "model/image/orientation.h"

namespace baton {
namespace {

// What a file is that is neither PNG nor JPEG, or empty if unknown.
std::string_view OtherFormat(std::string_view file) {
  using namespace std::string_view_literals;
  const auto has = [&](size_t offset, std::string_view mark) {
    return offset <= file.size() && file.substr(offset).starts_with(mark);
  };
  if (file.empty()) return "empty";
  if (has(0, "GIF8")) return "GIF";
  if (has(0, "RIFF") && has(8, "WEBP")) return "WebP";
  if (has(0, "BM")) return "BMP";
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv)) return "TIFF";
  if (has(4, "ftyp")) return "HEIC, AVIF or a video";
  if (has(0, "%PDF")) return "PDF";
  if (has(0, "<")) return "SVG or other markup";
  return "";
}

absl::StatusOr<std::unique_ptr<FormatReader>> ChooseReader(std::string_view file) {
  if (file.size() > kMaxImageBytes) {
    return BadInput("the image has ", file.size(), " bytes; the limit is ", kMaxImageBytes >> 20, " MiB");
  }
  if (ImageMediaType(file) == "image/png") return NewPngReader(file);
  if (ImageMediaType(file) == "image/jpeg") return NewJpegReader(file);
  const std::string_view format = OtherFormat(file);
  return BadInput("the image must be PNG or JPEG", format.empty() ? "" : ", but it is ", format);
}

// A file whose header has been read and is within the limits.
struct OpenImage {
  std::unique_ptr<FormatReader> reader;
  ImageSize stored_size;
  Orientation orientation;
};

std::string CannotRead(const FormatReader& reader) { return absl::StrCat("cannot read the ", reader.name(), " image"); }

absl::StatusOr<OpenImage> OpenImageFile(std::string_view file) {
  ASSIGN_OR_RETURN(std::unique_ptr<FormatReader> reader, ChooseReader(file));
  ASSIGN_OR_RETURN(const StoredHeader header, WithContext(reader->ReadHeader(), CannotRead(*reader)));
  const Orientation orientation = ReadOrientation(header.exif);
  const ImageSize size = UprightSize(header.size, orientation);
  if (size.width > kMaxImageSide || size.height > kMaxImageSide || size.area() > kMaxImagePixels) {
    return BadInput("the image has ", size.width, "x", size.height, " pixels; the limits are ", kMaxImageSide,
                    " a side and ", kMaxImagePixels, " in all");
  }
  return OpenImage{std::move(reader), header.size, orientation};
}

}  // namespace

std::string_view ImageMediaType(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG")) return "image/png";
  return bytes.starts_with("\xff\xd8") ? "image/jpeg" : "";
}

absl::StatusOr<ImageSize> ReadImageSize(std::string_view file) {
  ASSIGN_OR_RETURN(const OpenImage image, OpenImageFile(file));
  return UprightSize(image.stored_size, image.orientation);
}

absl::StatusOr<RgbImage> DecodeImage(std::string_view file) {
  ASSIGN_OR_RETURN(const OpenImage image, OpenImageFile(file));
  ASSIGN_OR_RETURN(std::vector<uint8_t> values, WithContext(image.reader->ReadPixels(), CannotRead(*image.reader)));
  return TurnUpright({image.stored_size, std::move(values)}, image.orientation);
}

}  // namespace baton
