#include "inference/image_cache.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "model/image/decode.h"
#include "model/image/patches.h"

namespace baton {

absl::Status ImageCache::Add(uint64_t sequence, std::string_view file, int position, std::span<int32_t> tokens) {
  std::vector<Image>& images = images_[sequence];
  if (!images.empty() && position < images.back().span.end()) return BadInput("it must follow the one before it");
  ASSIGN_OR_RETURN(ImageSpan span, MarkSpan(config_, file, position, tokens));
  // Its patches are not kept: they are large, and cost little beside the tower.
  if (!by_digest_.contains(span.digest)) RETURN_IF_ERROR(DecodeImage(file).status());
  Touch(span.digest);
  Trim();
  images.push_back({std::move(span), std::string(file)});
  return absl::OkStatus();
}

ImageCache::Span ImageCache::At(uint64_t sequence, int position, const SpanEmbedder& embed) {
  const auto end_of = [](const Image& image) { return image.span.end(); };
  const Image& image = *std::ranges::upper_bound(images_.at(sequence), position, {}, end_of);
  Known& known = Touch(image.span.digest);
  if (!known.embedding.defined()) {
    known.embedding = embed(ReadPatches(*config_, image.file).value());
    bytes_ += static_cast<int64_t>(known.embedding.nbytes());
    ++embedded_spans_;
    Trim();
  }
  return {image.span.position, known.embedding};
}

void ImageCache::DropEmbeddings() {
  bytes_ = 0;
  for (Known& known : known_) {
    known.embedding.reset();
    bytes_ += known.bytes();
  }
}

int64_t ImageCache::Known::bytes() const {
  constexpr int64_t kBookkeeping = 4096;  // Overstated, so that the entries stay few.
  return kBookkeeping + (embedding.defined() ? static_cast<int64_t>(embedding.nbytes()) : 0);
}

ImageCache::Known& ImageCache::Touch(const std::string& digest) {
  if (const auto found = by_digest_.find(digest); found != by_digest_.end()) {
    known_.splice(known_.begin(), known_, found->second);
  } else {
    bytes_ += known_.emplace_front(Known{.digest = digest}).bytes();
    by_digest_[digest] = known_.begin();
  }
  return known_.front();
}

// The most recent entry always stays.
void ImageCache::Trim() {
  for (; bytes_ > max_bytes_ && known_.size() > 1; known_.pop_back()) {
    bytes_ -= known_.back().bytes();
    by_digest_.erase(known_.back().digest);
  }
}

}  // namespace baton
