#include "model/image/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace baton {
namespace {

// Of a weight. That leaves 8 bits of an int32 for the sample, one for overshoot and one for the sign.
constexpr int kFractionBits = 22;
constexpr int32_t kHalfStep = 1 << (kFractionBits - 1);

// Keys' cubic with a = -1/2.
double Cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// The consecutive source samples that make one target sample.
struct Taps {
  size_t first;
  std::vector<int32_t> weights;
};

std::vector<Taps> PlanTaps(int source_size, int target_size) {
  const double scale = static_cast<double>(source_size) / target_size;
  const double spread = std::max(scale, 1.0), reach = 2 * spread, step = 1 / spread;
  std::vector<Taps> plan;
  std::vector<double> weights;
  for (int target = 0; target < target_size; ++target) {
    const double centre = (target + 0.5) * scale;
    const int first = std::max(0, static_cast<int>(std::floor(centre - reach + 0.5)));
    const int end = std::min(source_size, static_cast<int>(std::floor(centre + reach + 0.5)));
    weights.clear();
    for (int source = first; source < end; ++source) weights.push_back(Cubic((source - centre + 0.5) * step));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    Taps& taps = plan.emplace_back(Taps{.first = static_cast<size_t>(first)});
    for (const double weight : weights) taps.weights.push_back(std::lround(weight / total * (1 << kFractionBits)));
  }
  return plan;
}

uint8_t ToSample(int32_t sum) { return std::clamp((sum + kHalfStep) >> kFractionBits, 0, 255); }

RgbImage ResizeWidth(const RgbImage& image, int width) {
  const ImageSize size{.width = width, .height = image.size.height};
  RgbImage resized{size, std::vector<uint8_t>(3 * size.area())};
  const std::vector<Taps> plan = PlanTaps(image.size.width, width);
  uint8_t* out = resized.values.data();
  for (size_t row = 0; row < image.size.area(); row += image.size.width) {
    for (const Taps& taps : plan) {
      const uint8_t* in = &image.values[3 * (row + taps.first)];
      int32_t red = 0, green = 0, blue = 0;
      for (const int32_t weight : taps.weights) {
        red += weight * *in++;
        green += weight * *in++;
        blue += weight * *in++;
      }
      *out++ = ToSample(red);
      *out++ = ToSample(green);
      *out++ = ToSample(blue);
    }
  }
  return resized;
}

RgbImage ResizeHeight(const RgbImage& image, int height) {
  const ImageSize size{.width = image.size.width, .height = height};
  RgbImage resized{size, std::vector<uint8_t>(3 * size.area())};
  std::vector<int32_t> sums(3 * size.width);
  uint8_t* out = resized.values.data();
  for (const Taps& taps : PlanTaps(image.size.height, height)) {
    std::ranges::fill(sums, 0);
    const uint8_t* in = &image.values[taps.first * sums.size()];
    for (const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += weight * *in++;
    }
    for (const int32_t sum : sums) *out++ = ToSample(sum);
  }
  return resized;
}

}  // namespace

RgbImage ResizeBicubic(const RgbImage& image, ImageSize size) {
  return ResizeHeight(ResizeWidth(image, size.width), size.height);
}

}  // namespace baton
