#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace baton {

// Folders named KIND-UPDATES-epoch-EPOCH under one parent, each of which appears whole or not at all. The epoch is that
// of the writer's lease, so a trainer that wakes after losing its lease can neither replace nor delete its successor's.
class FolderSeries {
 public:
  FolderSeries(std::filesystem::path parent, std::string kind, uint64_t epoch)
      : parent_(std::move(parent)), kind_(std::move(kind)), epoch_(epoch) {}

  // Has `fill` write and sync the files of an empty folder, gives that its final name durably, and returns the name.
  absl::StatusOr<std::string> Add(int64_t updates,
                                  absl::FunctionRef<absl::Status(const std::filesystem::path&)> fill) const;

  // Deletes the other folders of this kind, unfinished ones included, unless a later epoch made them.
  absl::Status KeepOnly(const std::set<std::string>& names) const;

 private:
  bool MayDelete(std::string_view name) const;

  std::filesystem::path parent_;
  std::string kind_;
  uint64_t epoch_;
};

}  // namespace baton
