// What a machine keeps of layers, within one bound for all its processes.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sandbox/image/presence.h"

namespace baton::image {

// The forms of a layer. Each is a folder.
inline constexpr std::string_view kIndexForm = "index";  // Holds "erofs" and "manifest".
inline constexpr std::string_view kDataForm = "data";    // Holds "data".
inline constexpr std::string_view kTreeForm = "tree";    // Holds "root".

// Beyond $BATON_LAYER_CACHE_MB, the least recently used chunks and unpinned forms are deleted. Thread-safe.
class LocalCache {
 public:
  // Keeps a form from being evicted, by any process. It costs no descriptor.
  class Pin {
   public:
    Pin(std::filesystem::path folder, std::filesystem::path marker)
        : folder_(std::move(folder)), marker_(std::move(marker)) {}
    Pin(const Pin&) = delete;
    Pin& operator=(const Pin&) = delete;
    ~Pin();

    const std::filesystem::path& folder() const { return folder_; }
    // The pin of a tree outlasts a killed process, as its sandboxes do, by a week from the last call.
    void Renew() const;

   private:
    const std::filesystem::path folder_;
    const std::filesystem::path marker_;
  };

  static absl::StatusOr<std::unique_ptr<LocalCache>> Open(const std::filesystem::path& scratch, Presence::Role role);

  const std::filesystem::path& scratch() const { return scratch_; }
  const Presence& presence() const { return *presence_; }
  std::filesystem::path FolderOf(const std::string& digest, std::string_view form) const;

  // If the form is missing, one process has `fill` write it into an empty folder and say how many bytes that took,
  // while the others wait. It appears whole or not at all.
  absl::StatusOr<std::unique_ptr<Pin>> Obtain(
      const std::string& digest, std::string_view form,
      absl::FunctionRef<absl::StatusOr<int64_t>(const std::filesystem::path&)> fill);

  // Empty if it is missing. It may be torn or damaged.
  std::string FindChunk(const std::string& digest) const;
  // A failure is ignored, as the chunk can be fetched again.
  void SaveChunk(const std::string& digest, std::string_view frame);
  // Counts saved chunks against the bound. It is a call of its own, since no reader should wait for an eviction.
  void AccountForChunks();

  // For when pins have been released.
  void Trim() { Account(0, /*insist=*/true); }

 private:
  LocalCache(std::filesystem::path scratch, std::unique_ptr<Presence> presence, int64_t max_bytes)
      : scratch_(std::move(scratch)), presence_(std::move(presence)), max_bytes_(max_bytes) {}

  std::string OwnName(std::string_view subject);
  void Account(int64_t added_bytes, bool insist);
  int64_t Evict(const std::filesystem::path& trash);
  void RemoveLeftovers();

  const std::filesystem::path scratch_;
  const std::unique_ptr<Presence> presence_;
  const int64_t max_bytes_;
  std::atomic<int64_t> names_made_ = 0;
  std::atomic<int64_t> unaccounted_bytes_ = 0;
};

}  // namespace baton::image
