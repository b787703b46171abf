#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace baton {

// Folders named KIND-UPDATES-epoch-EPOCH under one parent, each of which appears whole or not at all. The epoch is that
// of the writer's lease, so a trainer that wakes after losing its lease cannot replace its successor's. Thread-safe.
class FolderSeries {
 public:
  FolderSeries(std::filesystem::path parent, std::string kind, uint64_t epoch)
      : parent_(std::move(parent)), kind_(std::move(kind)), epoch_(epoch) {}

  // Has `fill` write and sync the files of an empty folder, gives that its final name durably, and returns the name.
  // If `fill` fails, nothing is left.
  absl::StatusOr<std::string> Add(int64_t updates,
                                  absl::FunctionRef<absl::Status(const std::filesystem::path&)> fill) const;

  // The folders of this kind from any epoch, unfinished ones included. Nothing with a name of another form is listed.
  std::set<std::string> List() const;

  // Skips names that List would not give. A failure is only a warning: it costs nothing but space, and its cause may be
  // a trainer that is still writing there after losing its lease.
  void Delete(const std::set<std::string>& names) const;

 private:
  bool IsMember(std::string_view name) const;

  std::filesystem::path parent_;
  std::string kind_;
  uint64_t epoch_;
};

}  // namespace baton
