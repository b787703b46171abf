#include "sandbox/image/mounts.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"
#include "sandbox/image/catalog.h"
#include "sandbox/image/loader.h"
#include "sandbox/image/names.h"

namespace baton::image {
namespace {

// An idle layer is kept for its page cache, which goes with its mount.
constexpr absl::Duration kIdleLifetime = absl::Minutes(2);
constexpr size_t kMaxIdleLayers = 256;
constexpr absl::Duration kSweepInterval = absl::Seconds(5);

// A layer that this process has loaded, or is loading, and keeps from being collected.
class SharedLayer {
 public:
  SharedLayer(Loader& loader, std::string digest) : loader_(loader), digest_(std::move(digest)) {}

  ~SharedLayer() {
    if (loader_.objects().Mark(UseKey(digest_)).ok()) loader_.objects().Unmark(hold_key_);
  }

  // Those who ask at the same time share one attempt, and its failure.
  absl::Status Load() {
    std::call_once(once_, [this] {
      Renew();
      loaded_ = loader_.Load(digest_);
      is_ready_ = true;
    });
    return loaded_.status();
  }

  bool IsBroken() const { return is_ready_ && (!loaded_.ok() || HasLostServer()); }
  bool HasLostServer() const { return (*loaded_)->server != nullptr && (*loaded_)->server->HasDied(); }

  void RenewIfDue() {
    if (!is_ready_ || !loaded_.ok() || MonotonicNow() < next_renewal_) return;
    Renew();
    for (const auto& pin : (*loaded_)->pins) pin->Renew();
  }

  const std::string& digest() const { return digest_; }
  const std::filesystem::path& folder() const { return (*loaded_)->folder; }
  const std::filesystem::path& scratch() const { return loader_.cache().scratch(); }

  absl::Time last_used() const { return absl::FromUnixNanos(last_used_nanos_); }
  void NoteUse() { last_used_nanos_ = absl::ToUnixNanos(MonotonicNow()); }

 private:
  void Renew() {
    // A failure is no error, since the store may be read-only.
    next_renewal_ = MonotonicNow() + (loader_.objects().Mark(hold_key_).ok() ? kHoldLifetime / 6 : absl::Minutes(1));
  }

  Loader& loader_;
  const std::string digest_;
  const std::string hold_key_ = HoldKey(digest_, UniqueWord());
  absl::Time next_renewal_;
  std::atomic<int64_t> last_used_nanos_ = 0;
  std::once_flag once_;
  std::atomic<bool> is_ready_ = false;
  absl::StatusOr<std::unique_ptr<LoadedLayer>> loaded_;
};

// One sandbox's use of a layer.
class UsedLayer final : public Layer {
 public:
  UsedLayer(std::shared_ptr<SharedLayer> shared, absl::Time node_started)
      : shared_(std::move(shared)), node_started_(node_started) {}
  ~UsedLayer() override { shared_->NoteUse(); }

  const std::filesystem::path& folder() const override { return shared_->folder(); }

  absl::Status FailureSince(absl::Time since) const override {
    // Only an adopted sandbox asks about a time before this node. It goes on reading from an earlier node's server.
    if (since < node_started_) adopted_from_nanos_ = absl::ToUnixNanos(since);
    const int64_t adopted_from = adopted_from_nanos_;
    if (shared_->HasLostServer() ||
        (adopted_from != kNotAdopted &&
         WasDataServerKilled(shared_->scratch(), node_started_, absl::FromUnixNanos(adopted_from)))) {
      return absl::UnavailableError("baton-layerd, which served the layer " + IdOf(shared_->digest()) + ", has died");
    }
    return RecordedFailureSince(shared_->scratch(), shared_->digest(), since);
  }

 private:
  static constexpr int64_t kNotAdopted = INT64_MAX;

  const std::shared_ptr<SharedLayer> shared_;
  const absl::Time node_started_;
  mutable std::atomic<int64_t> adopted_from_nanos_ = kNotAdopted;
};

class NodeMounts final : public Mounts {
 public:
  NodeMounts(std::string store, bool may_mount) : store_(std::move(store)), may_mount_(may_mount) {}

  ~NodeMounts() override {
    stopping_.Notify();
    if (!sweeper_.joinable()) return;
    sweeper_.join();
    const absl::MutexLock lock(mutex_);
    layers_.clear();
    loader_->cache().Trim();
  }

  absl::StatusOr<std::shared_ptr<const Layer>> Acquire(const std::string& id) override {
    ASSIGN_OR_RETURN(const std::string digest, DigestOf(id));
    std::shared_ptr<SharedLayer> layer;
    std::shared_ptr<SharedLayer> broken;  // Released outside the lock, as that writes to the store.
    {
      const absl::MutexLock lock(mutex_);
      if (loader_ == nullptr) {
        ASSIGN_OR_RETURN(loader_, Loader::Open(store_, may_mount_));
        sweeper_ = std::thread([this, &cache = loader_->cache()] {
          while (!stopping_.WaitForNotificationWithTimeout(kSweepInterval)) Sweep(cache);
        });
      }
      std::shared_ptr<SharedLayer>& known = layers_[digest];
      if (known == nullptr || known->IsBroken())
        broken = std::exchange(known, std::make_shared<SharedLayer>(*loader_, digest));
      layer = known;
    }
    RETURN_IF_ERROR(layer->Load());
    return std::make_shared<const UsedLayer>(std::move(layer), started_);
  }

 private:
  void Sweep(LocalCache& cache) {
    std::vector<std::shared_ptr<SharedLayer>> kept;
    std::vector<std::shared_ptr<SharedLayer>> dropped;
    {
      const absl::MutexLock lock(mutex_);
      std::vector<std::pair<absl::Time, std::string>> idle;
      for (const auto& [digest, layer] : layers_) {
        if (layer.use_count() == 1) idle.emplace_back(layer->last_used(), digest);
      }
      std::ranges::sort(idle);
      for (const auto& [last_used, digest] : idle) {
        if (idle.size() - dropped.size() <= kMaxIdleLayers && last_used > MonotonicNow() - kIdleLifetime) break;
        dropped.push_back(std::move(layers_.extract(digest).mapped()));
      }
      for (const auto& [digest, layer] : layers_) kept.push_back(layer);
    }
    for (const auto& layer : kept) {
      if (!stopping_.HasBeenNotified()) layer->RenewIfDue();
    }
    if (dropped.empty()) return;
    dropped.clear();
    cache.Trim();
  }

  const std::string store_;
  const bool may_mount_;
  const absl::Time started_ = absl::Now();
  absl::Mutex mutex_;
  std::unique_ptr<Loader> loader_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::shared_ptr<SharedLayer>> layers_ ABSL_GUARDED_BY(mutex_);
  absl::Notification stopping_;
  std::thread sweeper_;
};

}  // namespace

std::unique_ptr<Mounts> Mounts::Create(Store& store, bool may_mount) {
  return std::make_unique<NodeMounts>(store.location(), may_mount);
}

}  // namespace baton::image
