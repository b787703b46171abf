#include "model/kernels/matmul/products.h"

#include <algorithm>
#include <atomic>

#include "absl/container/fixed_array.h"
#include "absl/container/inlined_vector.h"
#include "model/kernels/matmul/packed_gemm.h"
#include "model/kernels/parallel_for.h"

namespace baton {
namespace {

// Costs are in multiply-adds. With fewer rows than this, a product takes as long as reading the weight.
constexpr int64_t kRowsWorthReading = 6;
constexpr int64_t kCostWorthAThread = int64_t{1} << 18;  // About 5 microseconds.
// A thread takes its share in several tasks, so that a slow thread can take fewer. Each task starts with cold caches,
// and one over plain floats also lays its input out anew, so its rows add nothing to its worth.
constexpr int64_t kCostWorthATask = kRowsWorthReading << 15;
constexpr int64_t kMostTasksOfAThread = 64;
// Rows of the input are read once for each panel of a packed weight, so they go in bands that stay in the L2 cache.
constexpr int64_t kBandFloats = 64 << 10;
constexpr int64_t kLeastBandRows = 48;

// A product, or a band of its rows. Bands lie end to end on a line of cost, which tasks cut between units of columns.
struct Band {
  WeightProduct product;
  int64_t unit;
  int64_t unit_cost;
  int64_t start;

  int64_t ColumnAt(int64_t cost) const {
    return std::clamp<int64_t>((cost - start + unit_cost / 2) / unit_cost * unit, 0, product.output.columns);
  }
};

void RunColumns(const WeightProduct& product, int64_t begin, int64_t end) {
  if (begin == end) return;
  const OutputMatrix output = product.output.Columns(begin, end - begin);
  if (product.packed != nullptr) return PackedGemm(product.input, *product.packed, product.first + begin, output);
  const int64_t width = product.input.columns;
  const InputMatrix weight{product.floats + (product.first + begin) * width, end - begin, width, width, 1};
  Gemm(product.input, weight.Transposed(), output, /*accumulate=*/false);
}

// Each thread has a run of `each` tasks, so that it reads the weights in order, and then helps with the others' runs.
// The calling thread has the last run: the start is what the others have read ahead.
void RunTasks(int64_t threads, int64_t each, absl::FunctionRef<void(int64_t)> task) {
  struct alignas(PackedMatrix::kLineBytes) Run {
    std::atomic<int64_t> taken = 0;
  };
  absl::FixedArray<Run, 8> runs(threads);
  ParallelFor(threads, 1, [&](int64_t part, int64_t) {
    for (int64_t turn = 0; turn < threads; ++turn) {
      const int64_t run = (threads - 1 + part + turn) % threads;
      std::atomic<int64_t>& taken = runs[run].taken;
      // Looking first spares the owner of a finished run a write from another core.
      while (taken.load(std::memory_order_relaxed) < each) {
        if (const int64_t i = taken++; i < each) task(run * each + i);
      }
    }
  });
}

}  // namespace

void RunProducts(std::span<const WeightProduct> products) {
  absl::InlinedVector<Band, 4> bands;
  int64_t cost = 0, worth = 0;
  for (const WeightProduct& product : products) {
    const int64_t rows = product.input.rows, width = product.input.columns;
    const int64_t unit = product.packed != nullptr ? PackedGemmColumnUnit(rows) : kGemmColumnUnit;
    const int64_t most_rows = product.packed != nullptr ? std::max(kBandFloats / width, kLeastBandRows) : rows;
    for (int64_t row = 0, count = 0; row < rows; row += count) {
      count = (rows - row) / ((rows - row + most_rows - 1) / most_rows);
      Band& band = bands.emplace_back(Band{product, unit, std::max(count, kRowsWorthReading) * width * unit, cost});
      band.product.input = product.input.Rows(row, count);
      band.product.output = product.output.Rows(row, count);
      cost += (product.output.columns + unit - 1) / unit * band.unit_cost;
      worth += product.output.columns * width * std::max(product.packed != nullptr ? count : 0, kRowsWorthReading);
    }
  }
  if (bands.empty()) return;

  const int64_t threads = std::clamp<int64_t>(cost / kCostWorthAThread, 1, ThreadCount());
  const int64_t each =
      threads == 1 ? 1 : std::clamp<int64_t>(worth / threads / kCostWorthATask, 1, kMostTasksOfAThread);
  const int64_t tasks = threads * each;
  // A model packs its matrices in the order of their use.
  if (products.back().packed != nullptr) ReadAheadWhenIdle(products.back().packed->end());
  RunTasks(threads, each, [&](int64_t task) {
    const int64_t begin = cost * task / tasks, end = cost * (task + 1) / tasks;
    auto* band = std::ranges::upper_bound(bands, begin, {}, &Band::start) - 1;
    for (; band != bands.end() && band->start < end; ++band) {
      RunColumns(band->product, band->ColumnAt(begin), band->ColumnAt(end));
    }
  });
}

}  // namespace baton
