#include "sandbox/http/body.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace baton::sandbox::http {
namespace {

absl::Status TooLarge(int64_t max_bytes) {
  return absl::OutOfRangeError(absl::StrCat("the request's body is larger than ", max_bytes >> 20, " MiB"));
}

Sink Bounded(int64_t max_bytes, Sink sink) {
  return [max_bytes, sink = std::move(sink), bytes = int64_t{0}](std::string_view piece) mutable {
    bytes += std::ssize(piece);
    return bytes > max_bytes ? TooLarge(max_bytes) : sink(piece);
  };
}

absl::Status Gunzip(const Request& request, int64_t max_bytes, const Sink& sink) {
  z_stream stream{};
  if (::inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) return absl::InternalError("cannot start zlib");
  const absl::Cleanup end = [&] { ::inflateEnd(&stream); };
  int state = Z_OK;
  RETURN_IF_ERROR(request.read_body(Bounded(max_bytes, [&](std::string_view piece) {
    stream.next_in = reinterpret_cast<const Bytef*>(piece.data());
    stream.avail_in = piece.size();
    std::array<char, 32 << 10> plain;
    while (stream.avail_in > 0 || (state == Z_OK && stream.avail_out == 0)) {
      if (state == Z_STREAM_END) ::inflateReset(&stream);  // A gzip file may have several members.
      stream.next_out = reinterpret_cast<Bytef*>(plain.data());
      stream.avail_out = plain.size();
      state = ::inflate(&stream, Z_NO_FLUSH);
      if (state != Z_OK && state != Z_STREAM_END && state != Z_BUF_ERROR) return BadInput("the body is not valid gzip");
      RETURN_IF_ERROR(sink({plain.data(), plain.size() - stream.avail_out}));
    }
    return absl::OkStatus();
  })));
  return state == Z_STREAM_END ? absl::OkStatus() : BadInput("the body's gzip data is cut short");
}

// From a header such as `form-data; name="file"; filename="a;b"`. Empty if it has no such parameter.
std::string HeaderParameter(std::string_view header, std::string_view wanted) {
  for (size_t at = header.find(';'); at < header.size(); at = header.find(';', at)) {
    const size_t equals = header.find('=', at);
    if (equals == std::string_view::npos) break;
    const std::string_view name = absl::StripAsciiWhitespace(header.substr(at + 1, equals - at - 1));
    at = equals + 1;
    const bool is_quoted = header.substr(at).starts_with('"');
    std::string value;
    for (at += is_quoted ? 1 : 0; at < header.size() && header[at] != (is_quoted ? '"' : ';'); ++at) {
      if (is_quoted && (header.substr(at, 2) == "\\\\" || header.substr(at, 2) == "\\\"")) ++at;
      value += header[at];
    }
    if (absl::EqualsIgnoreCase(name, wanted)) return value;
  }
  return "";
}

// Holds back no more than a part's headers, or what may be the start of a delimiter.
class FormParser {
 public:
  FormParser(std::string_view boundary, const std::function<absl::Status(const FormPart&)>& begin, const Sink& content)
      : delimiter_(absl::StrCat("\r\n--", boundary)), begin_(begin), content_(content) {}

  absl::Status Take(std::string_view piece) {
    if (place_ == kEnd) return absl::OkStatus();
    held_ += piece;
    for (bool advanced = true; advanced && place_ != kEnd;) {
      ASSIGN_OR_RETURN(advanced, place_ == kHeaders ? TakeHeaders() : TakeContent());
    }
    return absl::OkStatus();
  }

  absl::Status Finish() const { return place_ == kEnd ? absl::OkStatus() : BadInput("the form has no last boundary"); }

 private:
  absl::StatusOr<bool> TakeContent() {
    const size_t found = held_.find(delimiter_);
    const bool ends = found != std::string::npos;
    const size_t size = ends ? found : held_.size() - std::min(held_.size(), delimiter_.size());
    if (place_ == kContent) RETURN_IF_ERROR(content_(std::string_view(held_).substr(0, size)));
    held_.erase(0, ends ? size + delimiter_.size() : size);
    if (ends) place_ = kHeaders;
    return ends;
  }

  absl::StatusOr<bool> TakeHeaders() {
    if (held_.starts_with("--")) {
      place_ = kEnd;
      return true;
    }
    const size_t end = held_.find("\r\n\r\n");
    if (std::min(end, held_.size()) > 16 << 10) return BadInput("a part of the form has over 16 KiB of headers");
    if (end == std::string::npos) return false;
    FormPart part;
    for (const std::string_view line : absl::StrSplit(std::string_view(held_).substr(0, end), "\r\n")) {
      if (!absl::StartsWithIgnoreCase(line, "content-disposition:")) continue;
      part = {HeaderParameter(line, "name"), HeaderParameter(line, "filename")};
    }
    held_.erase(0, end + 4);
    place_ = kContent;
    RETURN_IF_ERROR(begin_(part));
    return true;
  }

  const std::string delimiter_;
  const std::function<absl::Status(const FormPart&)>& begin_;
  const Sink& content_;
  enum { kPreamble, kHeaders, kContent, kEnd } place_ = kPreamble;
  std::string held_ = "\r\n";  // The first delimiter needs no line before it.
};

}  // namespace

std::string MediaType(const Request& request) {
  const std::string header = request.Header("content-type");
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(std::string_view(header).substr(0, header.find(';'))));
}

absl::Status StreamBody(const Request& request, int64_t max_bytes, const Sink& sink) {
  if (int64_t length = 0; absl::SimpleAtoi(request.Header("content-length"), &length) && length > max_bytes) {
    return TooLarge(max_bytes);
  }
  const std::string encoding = absl::AsciiStrToLower(request.Header("content-encoding"));
  if (encoding == "gzip") return Gunzip(request, max_bytes, Bounded(max_bytes, sink));
  if (!encoding.empty() && encoding != "identity") return BadInput("Content-Encoding must be gzip, not ", encoding);
  return request.read_body(Bounded(max_bytes, sink));
}

absl::StatusOr<Json> ParseJsonObject(std::string_view text) {
  if (text.empty()) return Json::object();
  ASSIGN_OR_RETURN(Json json, ParseJson(text));
  if (!json.is_object()) return BadInput("the request must be a JSON object, not ", json.type_name());
  return json;
}

absl::StatusOr<Json> ReadJsonObject(const Request& request, int64_t max_bytes) {
  std::string text;
  RETURN_IF_ERROR(StreamBody(request, max_bytes, [&](std::string_view piece) {
    text += piece;
    return absl::OkStatus();
  }));
  return ParseJsonObject(text);
}

absl::Status StreamForm(const Request& request, int64_t max_bytes,
                        const std::function<absl::Status(const FormPart&)>& begin, const Sink& content) {
  const std::string boundary = HeaderParameter(request.Header("content-type"), "boundary");
  if (boundary.empty() || boundary.size() > 200) return BadInput("Content-Type needs a boundary of 1 to 200 bytes");
  FormParser parser(boundary, begin, content);
  RETURN_IF_ERROR(StreamBody(request, max_bytes, [&](std::string_view piece) { return parser.Take(piece); }));
  return parser.Finish();
}

}  // namespace baton::sandbox::http
