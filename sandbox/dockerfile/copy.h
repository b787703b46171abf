// The layer that COPY, ADD or WORKDIR adds. It is made without running anything, so it needs no program in the image.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sandbox/dockerfile/parser.h"
#include "sandbox/dockerfile/stage_state.h"
#include "sandbox/oci/file_tree.h"
#include "sandbox/oci/progress.h"
#include "sandbox/oci/streams.h"

namespace baton::dockerfile {

class NewLayer {
 public:
  // `below` must outlive this.
  explicit NewLayer(oci::FileTree& below) : below_(below) {}

  // A COPY or an ADD. `place` is what messages call `sources`.
  absl::Status Copy(const Instruction& instruction, const StageState& state, oci::FileTree& sources,
                    std::string_view place);

  // As `mkdir -p`. Returns where it is, with links followed.
  absl::StatusOr<std::string> MakeFolder(std::string_view path);

  bool empty() const { return entries_.empty(); }
  // Names, modes and content, but not times.
  absl::Status AddTo(oci::Hasher& hasher, const oci::Progress& progress) const;
  // It is read while this lives.
  oci::ByteSource Archive() const;

 private:
  absl::StatusOr<std::optional<oci::Entry>> Find(const std::string& path);
  absl::StatusOr<std::string> Follow(std::string_view path);
  absl::Status Put(const std::string& path, oci::Entry entry);
  absl::StatusOr<oci::Entry> WithMode(oci::Entry entry) const;
  absl::Status PutFile(const std::string& name, const oci::Entry& file, const std::string& destination, bool is_alone);
  absl::Status PutTree(const oci::Entries& tree, const std::string& destination);
  absl::Status PutSource(const std::string& path, oci::FileTree& sources, bool unpacks, const std::string& destination,
                         bool is_alone);

  oci::FileTree& below_;
  std::string mode_change_;
  oci::Spool spool_;
  oci::Entries entries_;
};

}  // namespace baton::dockerfile
