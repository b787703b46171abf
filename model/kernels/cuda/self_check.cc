#include "model/kernels/cuda/self_check.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randperm.h>

#include <cmath>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "model/kernels/paged/paged_attention.h"
#include "model/kernels/twins.h"

namespace baton::cuda {
namespace {

// Both sides compute in float32, in different orders.
constexpr double kTolerance = 1e-4;

// Draws on the CPU, so that every device gets the same inputs.
class Inputs {
 public:
  Inputs(at::Device device, uint64_t seed) : device_(device), generator_(at::detail::createCPUGenerator(seed)) {}

  at::Tensor Uniform(at::IntArrayRef shape, double bound) {
    return at::empty(shape, at::kFloat).uniform_(-bound, bound, generator_).to(device_);
  }

  at::Tensor Integers(at::IntArrayRef shape, int64_t least, int64_t end, at::ScalarType type) {
    return at::empty(shape, type).random_(least, end, generator_).to(device_);
  }

  // On the CPU.
  at::Tensor PageTables(int64_t sequences, int64_t pages) {
    return at::randperm(sequences * pages, generator_, at::kInt).view({sequences, pages});
  }

  double Unit() { return at::empty({}, at::kDouble).uniform_(0, 1, generator_).item<double>(); }

 private:
  at::Device device_;
  at::Generator generator_;
};

void ExpectClose(const at::Tensor& got, const at::Tensor& wanted, double tolerance) {
  const double error = (got.to(at::kDouble) - wanted.to(at::kDouble)).abs().max().item<double>();
  if (!(error <= tolerance)) throw std::runtime_error(absl::StrCat("it differs from its twin by ", error));
}

void CheckPackRows(const DeviceKernels& kernels, Inputs& inputs) {
  for (const BlockFormat& format : {kWindowKvFormat, kGlobalKvFormat, kIndexFormat}) {
    for (const int width : {41, 512}) {
      const at::Tensor values = inputs.Uniform({37, width}, 1) * inputs.Uniform({37, 1}, 12).exp2();
      values[0].zero_();
      values[1].copy_(inputs.Integers({width}, -24, 25, at::kFloat) / 4);  // Many lie halfway between two codes.
      values[2][3].fill_(NAN);
      values[3][width - 1].fill_(INFINITY);
      ExpectClose(kernels.pack_rows(values, format), twin::PackRows(values, format), 0);
    }
  }
}

void CheckPagedAttention(const DeviceKernels& kernels, Inputs& inputs) {
  constexpr int kPages = 20, kPageTokens = 16, kHeads = 4, kKvHeads = 2;
  for (const int size : {24, 128}) {
    const at::Tensor pages = inputs.PageTables(3, kPages);
    const auto pages_of = [&](int s) { return std::span(pages.const_data_ptr<int32_t>() + s * kPages, kPages); };
    const std::vector<PagedSegment> segments = {
        {0, 2, pages_of(0).first(1)}, {126, 3, pages_of(1)}, {300, 1, pages_of(2)}};
    const at::Tensor keys = inputs.Uniform({3 * kPages * kPageTokens, kKvHeads * size}, 3);
    const at::Tensor values = inputs.Uniform(keys.sizes(), 1), queries = inputs.Uniform({6, kHeads, size}, 3);
    const PagedKv kv = {keys, values, kPageTokens};
    ExpectClose(kernels.paged_attention(queries, kv, segments), PlainPagedAttention(queries, kv, segments), kTolerance);
  }
}

void CheckSparseAttention(const DeviceKernels& kernels, Inputs& inputs) {
  constexpr int kTokens = 3, kHeads = 3, kRows = 40;
  for (const int size : {40, 512}) {
    std::vector<SelectedRows> sources;
    for (const BlockFormat* format : {&kWindowKvFormat, &kGlobalKvFormat, static_cast<const BlockFormat*>(nullptr)}) {
      const at::Tensor table = inputs.Uniform({kRows, size}, 2);
      const at::Tensor rows = inputs.Integers({kTokens, format == &kGlobalKvFormat ? 150 : 9}, -1, kRows, at::kInt);
      rows[0].fill_(-1);
      sources.push_back({format != nullptr ? twin::PackRows(table, *format) : table, rows, format});
    }
    const at::Tensor queries = inputs.Uniform({kTokens, kHeads, size}, 3), sinks = inputs.Uniform({kHeads}, 6);
    ExpectClose(kernels.sparse_attention(queries, sinks, sources), twin::SparseAttention(queries, sinks, sources),
                kTolerance);
  }
}

// Small integers make every score exact, and many of them equal.
void CheckBestEntries(const DeviceKernels& kernels, Inputs& inputs) {
  constexpr int kPages = 40, kPageEntries = 8, kHeads = 3, kSize = 32, kLimitedFrom = 2;
  const std::vector<int32_t> sequences = {0, 1, 0, 1}, visible = {0, 5, 64, 301};
  const at::Tensor table = inputs.Integers({2 * kPages * kPageEntries, kSize}, -1, 2, at::kFloat);
  table.slice(0, 0, {}, 7).fill_(NAN);
  PagedRows keys = {.pages = inputs.PageTables(2, kPages), .entries_per_page = kPageEntries};
  at::Tensor pool, twin_pool;
  for (const IndexRule::Pool use : {IndexRule::Pool::kNone, IndexRule::Pool::kBuilds, IndexRule::Pool::kUses}) {
    keys.format = use == IndexRule::Pool::kNone ? nullptr : &kIndexFormat;
    keys.table = keys.format != nullptr ? twin::PackRows(table, *keys.format) : table;
    const IndexQueries queries = {inputs.Integers({4, kHeads, kSize}, -1, 2, at::kFloat),
                                  inputs.Integers({4, kHeads}, -1, 3, at::kFloat), sequences, visible};
    const IndexRule rule = {.top_k = 12, .pool = use, .pool_blocks = 6, .block_size = 4};
    ExpectClose(kernels.best_entries(queries, keys, rule, pool), twin::BestEntries(queries, keys, rule, twin_pool), 0);
    if (twin_pool.defined()) ExpectClose(pool.slice(0, kLimitedFrom), twin_pool.slice(0, kLimitedFrom), 0);
  }
}

DrawnToken PlainDraw(const at::Tensor& row, const TokenDraw& draw) {
  if (!row.isfinite().all().item<bool>()) return {.token = -1};
  const bool greedy = draw.temperature == 0;
  const at::Tensor weights = (row.to(at::kDouble) / (greedy ? 1 : draw.temperature)).softmax(0);
  const at::Tensor order = row.argsort(/*stable=*/true, 0, /*descending=*/true);
  int64_t kept = row.size(0);
  if (!greedy && draw.top_p > 0 && draw.top_p < 1) {
    kept = (weights.index_select(0, order).cumsum(0) < draw.top_p).sum().item<int64_t>() + 1;
  }
  const at::Tensor chances = weights.index_fill(0, order.slice(0, kept), 0), total = chances.sum();
  const int token = (greedy ? order[0] : (chances.cumsum(0) <= total * draw.unit).sum()).item<int>();
  return {token, (chances[token] / total).log().item<float>(), static_cast<int32_t>(kept)};
}

void CheckDrawTokens(const DeviceKernels& kernels, Inputs& inputs) {
  const at::Tensor logits = inputs.Integers({3, 2500}, -40, 40, at::kFloat) / 4;  // With many ties.
  logits[2][1234].fill_(NAN);
  const std::vector<TokenDraw> draws = {
      {1, 1, 1, inputs.Unit()}, {0, 0.7F, 0.9F, inputs.Unit()}, {1, 0, 0.5F, inputs.Unit()}, {2, 1, 1, inputs.Unit()}};
  const std::vector<DrawnToken> drawn = kernels.draw_tokens(logits, draws);
  for (size_t i = 0; i < draws.size(); ++i) {
    const DrawnToken got = drawn[i], wanted = PlainDraw(logits[draws[i].row], draws[i]);
    if (got.token != wanted.token || got.top_p_size != wanted.top_p_size ||
        !(std::abs(got.logprob - wanted.logprob) <= kTolerance)) {
      throw std::runtime_error(absl::StrCat("it draws ", got.token, " of ", got.top_p_size, " at ", got.logprob,
                                            ", and its twin ", wanted.token, " of ", wanted.top_p_size, " at ",
                                            wanted.logprob));
    }
  }
}

}  // namespace

std::vector<KernelVerdict> CheckKernels(DeviceKernels& kernels, uint64_t seed) {
  const at::NoGradGuard no_grad;
  std::vector<KernelVerdict> verdicts;
  const auto check = [&](const char* name, auto& kernel, void (*compare)(const DeviceKernels&, Inputs&)) {
    KernelVerdict& verdict = verdicts.emplace_back(KernelVerdict{.kernel = name});
    try {
      Inputs inputs(kernels.device.value(), seed);
      compare(kernels, inputs);
    } catch (const std::exception& error) {
      const std::string_view what = error.what();
      verdict.fault = what.substr(0, what.find('\n'));
      kernel = nullptr;
    }
  };
  check("packing", kernels.pack_rows, CheckPackRows);
  check("paged attention", kernels.paged_attention, CheckPagedAttention);
  check("sparse attention", kernels.sparse_attention, CheckSparseAttention);
  check("indexer top-k", kernels.best_entries, CheckBestEntries);
  check("sampling", kernels.draw_tokens, CheckDrawTokens);
  return verdicts;
}

std::vector<std::string> InstallCheckedKernels(DeviceKernels kernels) {
  std::vector<std::string> warnings;
  for (const KernelVerdict& verdict : CheckKernels(kernels)) {
    if (verdict.fault.empty()) continue;
    warnings.push_back(absl::StrCat("the CUDA kernel for ", verdict.kernel,
                                    " failed its check, so slower code takes its place: ", verdict.fault));
  }
  InstalledKernels() = std::move(kernels);
  return warnings;
}

}  // namespace baton::cuda
