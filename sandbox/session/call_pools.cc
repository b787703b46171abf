#include "sandbox/session/call_pools.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "sandbox/admission.h"

namespace baton::sandbox::session {
namespace {

constexpr size_t kMostPools = 8;
constexpr size_t kMostUsed = 64;
// This also bounds how long a call can get the image that a name stood for before.
constexpr absl::Duration kLongestWait = absl::Seconds(30);

std::string KeyOf(const CallPools::Recipe& recipe) {
  proto::SandboxSpec spec = recipe.spec;
  spec.clear_environment();  // A map has no order.
  std::vector<std::string> parts = recipe.interpreter;
  parts.push_back(spec.SerializeAsString());
  const auto& variables = recipe.spec.environment();
  for (const auto& [name, value] : std::map<std::string, std::string>(variables.begin(), variables.end())) {
    parts.push_back(absl::StrCat(name, "=", value));
  }
  std::string key;
  wire::Append(key, parts);
  return key;
}

}  // namespace

CallPools::Box::~Box() {
  node->Destroy(sandbox).IgnoreError();  // It fails only if the node is closed, which has done the same.
}

CallPools::CallPools(std::shared_ptr<Node> node)
    : node_(std::move(node)),
      largest_pool_(std::clamp(4 * UsableCores(), 8, 64)),
      id_prefix_(absl::StrCat("call-", absl::ToUnixNanos(absl::Now()), "-")) {
  // Destroying mostly waits for the kernel, and must not hold up refilling.
  for (int pairs = std::clamp(UsableCores() / 2, 1, 16); pairs > 0; --pairs) {
    for (const bool refills : {true, false, false}) workers_.emplace_back([this, refills] { Work(refills); });
  }
}

CallPools::~CallPools() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
  has_work_.SignalAll();
}

absl::StatusOr<std::unique_ptr<CallPools::Box>> CallPools::Create(const proto::SandboxSpec& spec) {
  proto::CreateSandboxRequest request;
  request.mutable_sandbox()->set_id(absl::StrCat(id_prefix_, next_id_++));
  *request.mutable_spec() = spec;
  // The conversation is a call, so this counts only once we have died.
  constexpr double kOrphanSeconds = 10;
  request.mutable_spec()->set_ttl_seconds(kOrphanSeconds);
  RETURN_IF_ERROR(node_->Create(request));
  auto box = std::make_unique<Box>(node_, request.sandbox(), std::nullopt, MonotonicNow());
  ASSIGN_OR_RETURN(box->conversation, Conversation::Open(node_, box->sandbox));
  box->conversation->Send(OpenSession{});
  return box;
}

absl::StatusOr<std::unique_ptr<CallPools::Box>> CallPools::CreateWarm(const Recipe& recipe) {
  ASSIGN_OR_RETURN(std::unique_ptr<Box> box, Create(recipe.spec));
  if (recipe.interpreter.empty()) return box;
  box->conversation->set_cancellation([this] { return closing_.load(); });
  box->conversation->Send(WarmUp{recipe.interpreter});
  RETURN_IF_ERROR(box->conversation->Expect<guest::Done>().status());
  return box;
}

void CallPools::Shrink(Pool& pool) {
  if (pool.wanted > 0) --pool.wanted;
  if (pool.ready.empty()) return;
  used_.push_back(std::move(pool.ready.front()));
  pool.ready.pop_front();
}

std::unique_ptr<CallPools::Box> CallPools::TakeReady(const Recipe& recipe) {
  std::string key = KeyOf(recipe);
  const absl::MutexLock lock(mutex_);
  auto found = std::ranges::find(pools_, key, &Pool::key);
  if (found == pools_.end()) found = pools_.insert(found, std::make_shared<Pool>(Pool{std::move(key), recipe}));
  pools_.splice(pools_.begin(), pools_, found);
  if (pools_.size() > kMostPools) {
    for (Pool& evicted = *pools_.back(); evicted.wanted > 0 || !evicted.ready.empty();) Shrink(evicted);
    pools_.pop_back();
  }
  Pool& pool = **found;
  while (!pool.ready.empty() && !pool.ready.front()->conversation->IsQuiet()) Shrink(pool);
  if (pool.ready.empty()) {
    // Slowly at first, since a spec may never be asked for again.
    pool.wanted = std::min(2 * pool.wanted + 1, largest_pool_);
    return nullptr;
  }
  std::unique_ptr<Box> box = std::move(pool.ready.front());
  pool.ready.pop_front();
  return box;
}

absl::StatusOr<std::unique_ptr<CallPools::Box>> CallPools::Take(const Recipe& recipe) {
  if (std::unique_ptr<Box> box = recipe.spec.files().empty() ? TakeReady(recipe) : nullptr) return box;
  return Create(recipe.spec);
}

void CallPools::Discard(std::unique_ptr<Box> box) {
  const absl::MutexLock lock(mutex_);
  if (used_.size() < kMostUsed) used_.push_back(std::move(box));
  has_work_.SignalAll();
}

void CallPools::Age() {
  const absl::Time too_old = MonotonicNow() - kLongestWait;
  for (const std::shared_ptr<Pool>& pool : pools_) {
    while (!pool->ready.empty() && pool->ready.front()->created < too_old) Shrink(*pool);
  }
  pools_.remove_if([](const std::shared_ptr<Pool>& pool) { return pool->wanted == 0 && pool->ready.empty(); });
}

bool CallPools::RefillOne() {
  const auto lacking = std::ranges::find_if(
      pools_, [](const std::shared_ptr<Pool>& pool) { return pool->ready.size() + pool->coming < pool->wanted; });
  if (lacking == pools_.end()) return false;
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it may leave the list while the lock is released.
  const std::shared_ptr<Pool> pool = *lacking;
  ++pool->coming;
  mutex_.unlock();
  absl::StatusOr<std::unique_ptr<Box>> box = CreateWarm(pool->recipe);
  mutex_.lock();
  --pool->coming;
  if (box.ok()) {
    (pool->ready.size() < pool->wanted ? pool->ready : used_).push_back(*std::move(box));
  } else {
    pool->wanted = pool->ready.size();  // The next call that finds it empty meets the error itself.
  }
  return true;
}

bool CallPools::DestroyOne() {
  if (used_.empty()) return false;
  std::unique_ptr<Box> box = std::move(used_.front());
  used_.pop_front();
  mutex_.unlock();
  box.reset();
  mutex_.lock();
  return true;
}

void CallPools::Work(bool refills) {
  const absl::MutexLock lock(mutex_);
  while (!closing_) {
    Age();
    if (refills ? RefillOne() : DestroyOne()) continue;
    const bool is_idle = pools_.empty() && used_.empty();
    if (has_work_.WaitWithTimeout(&mutex_, is_idle ? kLongestWait : absl::Seconds(1))) continue;
    // The reply to the call that woke us has yet to reach its caller, who may need this core for that.
    mutex_.unlock();
    absl::SleepFor(absl::Milliseconds(1));
    mutex_.lock();
  }
}

}  // namespace baton::sandbox::session
