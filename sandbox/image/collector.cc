#include "sandbox/image/collector.h"

#include <algorithm>
#include <set>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"
#include "sandbox/image/catalog.h"
#include "sandbox/image/names.h"
#include "sandbox/image/packs.h"

namespace baton::image {
namespace {

// A collector that has not renewed its announcement for this long is dead. It gives up after half of it.
constexpr absl::Duration kAnnouncementLifetime = absl::Minutes(5);

class Collector {
 public:
  explicit Collector(ObjectStore& objects) : objects_(objects) {}
  ~Collector() { objects_.Delete("collectors/" + name_).IgnoreError(); }

  absl::StatusOr<Collected> Run(absl::Duration grace) {
    RETURN_IF_ERROR(Announce());
    cutoff_ = started_ - grace;
    ASSIGN_OR_RETURN(const std::vector<ListedObject> images, ListOwn("images"));
    ASSIGN_OR_RETURN(const std::vector<ListedObject> layers, ListOwn("layers"));
    ASSIGN_OR_RETURN(const std::vector<ListedObject> packs, ListOwn("packs"));
    // Before the uses, so that an image that is first used and then loses its name is seen in one of them.
    ASSIGN_OR_RETURN(const std::vector<proto::ImageName> names, ReadNames(objects_, "names"));
    for (const proto::ImageName& name : names) needed_.insert(*DigestOf(name.id()));
    ASSIGN_OR_RETURN(const std::vector<ListedObject> uses, ListOwn("uses"));
    for (const ListedObject& use : uses) {
      if (IsCurrent(use)) needed_.insert(use.name.substr(0, 64));
    }

    RETURN_IF_ERROR(KeepLayersOf(images));
    RETURN_IF_ERROR(KeepPacksOf(layers));

    // From the top down, so that whatever is left after a crash is whole.
    Collected collected;
    RETURN_IF_ERROR(SweepCachedNames(images));
    ASSIGN_OR_RETURN(collected.images, Sweep("images", images));
    ASSIGN_OR_RETURN(collected.layers, Sweep("layers", layers));
    RETURN_IF_ERROR(Sweep("packs", packs).status());
    for (const ListedObject& use : uses) {
      // Only those of what is gone, and dead holds: another mark may have been renewed meanwhile.
      if (!IsCurrent(use) && (use.name.size() > 64 || !needed_.contains(use.name)))
        RETURN_IF_ERROR(Delete("uses", use));
    }
    collected.bytes = freed_bytes_;
    return collected;
  }

 private:
  absl::Status Announce() {
    renewed_ = MonotonicNow();
    RETURN_IF_ERROR(objects_.Put("collectors/" + name_, ""));
    ASSIGN_OR_RETURN(const std::vector<ListedObject> collectors, objects_.List("collectors"));
    const auto own = std::ranges::find(collectors, name_, &ListedObject::name);
    if (own == collectors.end()) return absl::UnavailableError("the image store does not list what was just written");
    started_ = own->written;
    for (const ListedObject& other : collectors) {
      if (other.written < started_ - kAnnouncementLifetime) RETURN_IF_ERROR(Delete("collectors", other));
    }
    return absl::OkStatus();
  }

  absl::Status Renew() {
    const absl::Duration age = MonotonicNow() - renewed_;
    if (age < kAnnouncementLifetime / 20) return absl::OkStatus();
    if (age > kAnnouncementLifetime / 2) return absl::UnavailableError("the image store is too slow to collect safely");
    renewed_ = MonotonicNow();
    return objects_.Put("collectors/" + name_, "");
  }

  // Files of other names are not ours to delete, but for what a killed writer left.
  absl::StatusOr<std::vector<ListedObject>> ListOwn(const std::string& folder) {
    ASSIGN_OR_RETURN(std::vector<ListedObject> listed, objects_.List(folder));
    for (const ListedObject& object : listed) {
      if (object.name.starts_with(".partial-") && object.written < started_ - absl::Hours(24))
        RETURN_IF_ERROR(Delete(folder, object));
    }
    std::erase_if(listed, [&](const ListedObject& object) {
      return !IsDigest(folder == "uses" ? object.name.substr(0, object.name.find('.')) : object.name);
    });
    RETURN_IF_ERROR(Renew());
    return listed;
  }

  bool IsCurrent(const ListedObject& use) const {
    return use.written > cutoff_ || (use.name.size() > 64 && use.written > started_ - kHoldLifetime);
  }

  bool IsKept(const ListedObject& object) const { return object.written > cutoff_ || needed_.contains(object.name); }

  absl::Status KeepLayersOf(const std::vector<ListedObject>& images) {
    for (const ListedObject& listed : images) {
      if (!IsKept(listed)) continue;
      RETURN_IF_ERROR(Renew());
      const absl::StatusOr<proto::Image> image = ReadImage(objects_, listed.name);
      if (absl::IsNotFound(image.status())) continue;
      RETURN_IF_ERROR(image.status());
      for (const std::string& layer : image->layers()) {
        if (IsId(layer)) needed_.insert(*DigestOf(layer));
      }
    }
    return absl::OkStatus();
  }

  absl::Status KeepPacksOf(const std::vector<ListedObject>& layers) {
    for (const ListedObject& listed : layers) {
      if (!IsKept(listed)) continue;
      RETURN_IF_ERROR(Renew());
      const absl::StatusOr<proto::Layer> layer = ReadManifest(objects_, listed.name);
      if (absl::IsNotFound(layer.status())) continue;
      RETURN_IF_ERROR(layer.status());
      const ChunkTable table(*layer);
      for (int64_t pack = 0; pack < table.packs(); ++pack) {
        const std::string key = table.PackKey(pack);
        needed_.insert(key.substr(key.find('/') + 1));
      }
    }
    return absl::OkStatus();
  }

  absl::Status SweepCachedNames(const std::vector<ListedObject>& images) {
    std::set<std::string> kept;
    for (const ListedObject& image : images) {
      if (IsKept(image)) kept.insert(IdOf(image.name));
    }
    ASSIGN_OR_RETURN(const std::vector<ListedObject> names, ListOwn("cached"));
    for (const ListedObject& listed : names) {
      if (listed.written > cutoff_) continue;
      RETURN_IF_ERROR(Renew());
      const absl::StatusOr<proto::ImageName> name = ReadName(objects_, "cached/" + listed.name);
      if (!name.ok() && !absl::IsNotFound(name.status()) && !absl::IsDataLoss(name.status())) return name.status();
      if (!name.ok() || !kept.contains(name->id())) RETURN_IF_ERROR(Delete("cached", listed));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> Sweep(const std::string& folder, const std::vector<ListedObject>& listed) {
    int64_t count = 0;
    for (const ListedObject& object : listed) {
      if (IsKept(object)) continue;
      RETURN_IF_ERROR(Delete(folder, object));
      ++count;
    }
    return count;
  }

  absl::Status Delete(const std::string& folder, const ListedObject& object) {
    RETURN_IF_ERROR(Renew());
    freed_bytes_ += object.bytes;
    return objects_.Delete(folder + "/" + object.name);
  }

  ObjectStore& objects_;
  const std::string name_ = UniqueWord();
  absl::Time renewed_;
  absl::Time started_;  // By the store's clock, as is the next.
  absl::Time cutoff_;
  std::set<std::string> needed_;  // Digests of images, layers and packs.
  int64_t freed_bytes_ = 0;
};

absl::Status AwaitCollectors(ObjectStore& objects) {
  const absl::Time deadline = MonotonicNow() + absl::Hours(1);
  ASSIGN_OR_RETURN(std::vector<ListedObject> earlier, objects.List("collectors"));
  // Those that start from now on need no waiting for.
  std::set<std::string> awaited;
  for (const ListedObject& collector : earlier) awaited.insert(collector.name);
  const auto is_at_work = [&](const ListedObject& collector) {
    return awaited.contains(collector.name) && collector.written > absl::Now() - kAnnouncementLifetime;
  };
  for (absl::Duration pause = absl::Milliseconds(10); std::ranges::any_of(earlier, is_at_work); pause *= 2) {
    if (MonotonicNow() > deadline) return absl::UnavailableError("the image store has been collected for an hour");
    pause = std::min(pause, absl::Seconds(1));
    absl::SleepFor(pause);
    ASSIGN_OR_RETURN(earlier, objects.List("collectors"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Collected> CollectUnused(ObjectStore& objects, absl::Duration grace) {
  return Collector(objects).Run(std::max(grace, absl::ZeroDuration()));
}

absl::Status ConfirmUncollected(ObjectStore& objects, const std::vector<std::string>& keys) {
  RETURN_IF_ERROR(AwaitCollectors(objects));
  for (const std::string& key : keys) RETURN_IF_ERROR(objects.Get(key, 0, 1).status());
  return absl::OkStatus();
}

}  // namespace baton::image
