// Kernels for a device other than the CPU, which a process installs once they have passed their check.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "model/kernels/token_draw.h"

namespace baton {

struct BlockFormat;
struct IndexQueries;
struct IndexRule;
struct PagedKv;
struct PagedRows;
struct PagedSegment;
struct SelectedRows;

// Each has the contract of the function of its name, for float32 on `device`, but is not differentiable. Where one is
// empty, that function does what it does without it.
struct DeviceKernels {
  std::optional<at::Device> device;
  std::function<at::Tensor(const at::Tensor&, const BlockFormat&)> pack_rows;
  std::function<at::Tensor(const at::Tensor&, const PagedKv&, std::span<const PagedSegment>)> paged_attention;
  std::function<at::Tensor(const at::Tensor&, const at::Tensor&, const std::vector<SelectedRows>&)> sparse_attention;
  std::function<at::Tensor(const IndexQueries&, const PagedRows&, const IndexRule&, at::Tensor&)> best_entries;
  std::function<std::vector<DrawnToken>(const at::Tensor& logits, std::span<const TokenDraw>)> draw_tokens;
};

// The process's own. Assign to it only while no model is running.
inline DeviceKernels& InstalledKernels() {
  static DeviceKernels kernels;
  return kernels;
}

// The installed kernels if they can take `tensor`, and otherwise none.
inline const DeviceKernels& KernelsFor(const at::Tensor& tensor) {
  static const DeviceKernels none;
  const DeviceKernels& installed = InstalledKernels();
  return installed.device == tensor.device() && tensor.scalar_type() == at::kFloat ? installed : none;
}

}  // namespace baton
