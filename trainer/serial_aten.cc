#include "trainer/serial_aten.h"

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <omp.h>

#include <memory>
#include <string_view>

namespace baton {
namespace {

// Operations call one another, and only the outermost changes the count.
struct ThreadCount {
  int depth = 0;
  int outside = 1;
};

thread_local ThreadCount thread_count;

// The nodes of a backward pass are reported too, and our kernels run inside those.
bool IsAten(const at::RecordFunction& operation) { return std::string_view(operation.name()).starts_with("aten::"); }

// at::set_num_threads would rebuild a thread pool at each call.
std::unique_ptr<at::ObserverContext> OnEnter(const at::RecordFunction& operation) {
  if (IsAten(operation) && thread_count.depth++ == 0) {
    thread_count.outside = omp_get_max_threads();
    omp_set_num_threads(1);
  }
  return nullptr;
}

void OnExit(const at::RecordFunction& operation, at::ObserverContext* /*context*/) {
  if (IsAten(operation) && --thread_count.depth == 0) omp_set_num_threads(thread_count.outside);
}

}  // namespace

SerialAten::SerialAten(bool active) : threads_(active ? at::get_num_threads() : 1) {
  if (threads_ == 1) return;
  at::set_num_threads(1);  // MKL has a count of its own, which stays at 1.
  omp_set_num_threads(threads_);
  callback_ =
      at::addThreadLocalCallback(at::RecordFunctionCallback(OnEnter, OnExit).scopes({at::RecordScope::FUNCTION}));
}

SerialAten::~SerialAten() {
  if (threads_ == 1) return;
  at::removeCallback(callback_);
  at::set_num_threads(threads_);
}

}  // namespace baton
