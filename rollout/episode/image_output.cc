#include "rollout/episode/image_output.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/sha256.h"
#include "base/status.h"
#include "model/image/decode.h"

namespace baton {
namespace {

constexpr int kMostOutputBytes = 16 << 20;  // That a sandbox returns.

int64_t WidenedLimit(const proto::Job::Agent& limits) {
  return std::max(limits.max_output_bytes(), std::min(limits.max_image_bytes(), kMostOutputBytes));
}

int64_t PrintedBytes(const proto::Job::Agent& limits, const proto::ExecResult& result) {
  return result.omitted_bytes() > 0 ? WidenedLimit(limits) + result.omitted_bytes() : std::ssize(result.output());
}

// To what the sandbox would have returned under agent.max_output_bytes.
void CutOutput(const proto::Job::Agent& limits, proto::ExecResult& result) {
  const int64_t kept = limits.max_output_bytes(), omitted = PrintedBytes(limits, result) - kept;
  const std::string_view output = result.output();
  if (WidenedLimit(limits) == kept || std::ssize(output) <= kept) return;
  result.set_output(absl::StrCat(output.substr(0, kept - kept / 2), "\n[... ", omitted, " bytes omitted ...]\n",
                                 output.substr(output.size() - kept / 2)));
  result.set_omitted_bytes(omitted);
}

absl::StatusOr<ImageSize> CheckImage(const proto::Job::Agent& limits, const proto::ExecResult& result) {
  const int64_t bytes = PrintedBytes(limits, result), most = std::min(limits.max_image_bytes(), kMostOutputBytes);
  if (bytes > most) return BadInput("it has ", bytes, " bytes; the limit is ", most);
  ASSIGN_OR_RETURN(const RgbImage image, DecodeImage(result.output()));
  return image.size;
}

}  // namespace

void AllowImageOutput(const proto::Job::Agent& limits, proto::Command& command) {
  command.set_max_output_bytes(WidenedLimit(limits));
}

bool PrintedImage(const proto::Job::Agent& limits, const proto::ExecResult& result) {
  return limits.max_image_bytes() > 0 && !ImageMediaType(result.output()).empty();
}

proto::RolloutEvent ResultEvent(const proto::Job::Agent& limits, proto::ExecResult result) {
  proto::RolloutEvent event;
  if (!PrintedImage(limits, result)) {
    CutOutput(limits, result);
  } else if (const absl::StatusOr<ImageSize> size = CheckImage(limits, result); size.ok()) {
    event.set_image(std::move(*result.mutable_output()));
    result.set_output(
        absl::StrCat("[image of ", size->width, "x", size->height, " pixels, SHA-256 ", Sha256Hex(event.image()), "]"));
  } else {
    result.set_output(absl::StrCat("[image not shown: ", size.status().message(), "]"));
    result.clear_omitted_bytes();
  }
  *event.mutable_result() = std::move(result);
  return event;
}

}  // namespace baton
