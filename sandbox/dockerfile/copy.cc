#include "sandbox/dockerfile/copy.h"

#include <fnmatch.h>

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "sandbox/dockerfile/file_mode.h"
#include "sandbox/oci/tar.h"

namespace baton::dockerfile {
namespace {

using oci::Entry;

bool HasWildcard(std::string_view text) { return text.find_first_of("*?[") != text.npos; }

// The paths that exist and match, as they are named, before the last name's link is followed.
absl::StatusOr<std::vector<std::string>> Glob(oci::FileTree& tree, const std::string& pattern) {
  std::vector<std::string> paths = {""};
  for (const std::string_view name : absl::StrSplit(pattern, '/', absl::SkipEmpty())) {
    std::vector<std::string> longer;
    for (const std::string& path : paths) {
      ASSIGN_OR_RETURN(const std::string folder, tree.Follow(path));
      if (!HasWildcard(name)) {
        longer.push_back(oci::JoinPath(folder, name));
        continue;
      }
      ASSIGN_OR_RETURN(const oci::Entries children, tree.List(folder));
      for (const auto& [child, entry] : children) {
        if (child == name || ::fnmatch(std::string(name).c_str(), child.c_str(), 0) == 0)
          longer.push_back(oci::JoinPath(folder, child));
      }
    }
    paths = std::move(longer);
  }
  std::vector<std::string> existing;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(const std::string real, tree.Follow(path));
    ASSIGN_OR_RETURN(const std::optional<Entry> entry, tree.Find(real));
    if (entry) existing.push_back(path);
  }
  return existing;
}

absl::StatusOr<std::vector<std::string>> FindSources(const std::string& source, oci::FileTree& tree,
                                                     std::string_view place) {
  if (absl::StrContains(source, "://") || source.starts_with("git@"))
    return BadInput("a source on the network is not supported; fetch it in a RUN, which obeys the network's rules");
  ASSIGN_OR_RETURN(std::vector<std::string> paths, Glob(tree, oci::TreePath(source)));
  if (paths.empty() && !HasWildcard(source)) return BadInput(source, " is not in ", place);
  return paths;
}

}  // namespace

absl::StatusOr<std::optional<Entry>> NewLayer::Find(const std::string& path) {
  if (const auto found = entries_.find(path); found != entries_.end()) return found->second;
  return below_.Find(path);
}

absl::StatusOr<std::string> NewLayer::Follow(std::string_view path) {
  return oci::FollowLinks(path, [this](const std::string& inner) { return Find(inner); });
}

absl::StatusOr<std::string> NewLayer::MakeFolder(std::string_view path) {
  ASSIGN_OR_RETURN(std::string real, Follow(path));
  ASSIGN_OR_RETURN(const std::optional<Entry> present, Find(real));
  if (present && present->kind != Entry::kFolder) return BadInput("/", real, " is a file, and not a folder");
  if (!present) RETURN_IF_ERROR(Put(real, {}));
  return real;
}

// `path` passes through no link.
absl::Status NewLayer::Put(const std::string& path, Entry entry) {
  RETURN_IF_ERROR(oci::CheckNotWhiteout(path));
  ASSIGN_OR_RETURN(const std::optional<Entry> present, Find(path));
  if (present && (present->kind == Entry::kFolder) != (entry.kind == Entry::kFolder))
    return BadInput("cannot replace the ", entry.kind == Entry::kFolder ? "file" : "folder", " /", path, " by a ",
                    entry.kind == Entry::kFolder ? "folder" : "file or link");
  // An overlay shows the mode of a folder's highest copy, so those on the way repeat what is below.
  for (std::string folder = oci::SplitPath(path).first; !folder.empty(); folder = oci::SplitPath(folder).first) {
    ASSIGN_OR_RETURN(const std::optional<Entry> parent, Find(folder));
    if (parent && parent->kind != Entry::kFolder) return BadInput("/", folder, " is a file, and not a folder");
    if (!entries_.emplace(folder, parent.value_or(Entry{})).second) break;
  }
  entries_[path] = std::move(entry);
  return absl::OkStatus();
}

absl::StatusOr<Entry> NewLayer::WithMode(Entry entry) const {
  if (mode_change_.empty() || entry.kind == Entry::kLink) return entry;
  ASSIGN_OR_RETURN(entry.mode, ChangeMode(mode_change_, entry.mode, entry.kind == Entry::kFolder));
  return entry;
}

absl::Status NewLayer::PutFile(const std::string& name, const Entry& file, const std::string& destination,
                               bool is_alone) {
  ASSIGN_OR_RETURN(std::string path, Follow(destination));
  ASSIGN_OR_RETURN(const std::optional<Entry> present, Find(path));
  if (destination.ends_with('/') || destination.ends_with("/.") || (present && present->kind == Entry::kFolder)) {
    path = oci::JoinPath(path, name);
  } else if (!is_alone) {
    return BadInput("with several sources, the destination must end in \"/\"");
  }
  ASSIGN_OR_RETURN(Entry entry, WithMode(file));
  return Put(path, std::move(entry));
}

absl::Status NewLayer::PutTree(const oci::Entries& tree, const std::string& destination) {
  ASSIGN_OR_RETURN(const std::string top, Follow(destination));
  ASSIGN_OR_RETURN(const std::optional<Entry> present, Find(top));
  ASSIGN_OR_RETURN(Entry new_top, WithMode({}));
  if (!present || present->kind != Entry::kFolder) RETURN_IF_ERROR(Put(top, std::move(new_top)));
  for (const auto& [inner, original] : tree) {
    if (inner.empty()) continue;
    const auto [folder, name] = oci::SplitPath(oci::JoinPath(top, inner));
    ASSIGN_OR_RETURN(const std::string real_folder, Follow(folder));
    const std::string path = oci::JoinPath(real_folder, name);
    ASSIGN_OR_RETURN(const std::optional<Entry> taken, Find(path));
    if (original.kind == Entry::kFolder && taken && taken->kind == Entry::kLink) {
      RETURN_IF_ERROR(MakeFolder(path).status());
    } else {
      ASSIGN_OR_RETURN(Entry entry, WithMode(original));
      RETURN_IF_ERROR(Put(path, std::move(entry)));
    }
  }
  return absl::OkStatus();
}

absl::Status NewLayer::PutSource(const std::string& path, oci::FileTree& sources, bool unpacks,
                                 const std::string& destination, bool is_alone) {
  ASSIGN_OR_RETURN(const std::string real, sources.Follow(path));
  ASSIGN_OR_RETURN(const std::optional<Entry> entry, sources.Find(real));
  if (!entry) return BadInput(path, " has disappeared");
  if (entry->kind == Entry::kFile && !(unpacks && oci::IsTar(entry->content)))
    return PutFile(oci::SplitPath(path).second, *entry, destination, is_alone);
  ASSIGN_OR_RETURN(const oci::Entries tree, entry->kind == Entry::kFile
                                                ? WithContext(oci::ReadTar(entry->content, spool_), path)
                                                : sources.Walk(real));
  return PutTree(tree, destination);
}

absl::Status NewLayer::Copy(const Instruction& instruction, const StageState& state, oci::FileTree& sources,
                            std::string_view place) {
  std::vector<std::string> words = instruction.list.value_or(SplitWords(instruction.arguments, instruction.escape));
  if (!instruction.list && words.back().starts_with("<<")) return BadInput("a here-document cannot be the destination");
  ASSIGN_OR_RETURN(const std::string given_destination, state.Expand(words.back(), instruction));
  const std::string destination = state.FromFolder(given_destination);
  words.pop_back();
  ASSIGN_OR_RETURN(mode_change_, state.Expand(instruction.Flag("chmod").value_or(""), instruction));
  std::vector<std::string> paths;
  for (size_t i = 0; i < words.size(); ++i) {
    if (!instruction.heredocs.empty() && words[i].starts_with("<<")) {
      i += words[i] == "<<" || words[i] == "<<-";
      continue;
    }
    ASSIGN_OR_RETURN(const std::string source, state.Expand(words[i], instruction));
    ASSIGN_OR_RETURN(const std::vector<std::string> found, FindSources(source, sources, place));
    paths.insert(paths.end(), found.begin(), found.end());
  }
  const bool is_alone = paths.size() + instruction.heredocs.size() == 1;
  for (const std::string& path : paths) {
    RETURN_IF_ERROR(PutSource(path, sources, instruction.keyword == "ADD", destination, is_alone));
  }
  for (const Heredoc& heredoc : instruction.heredocs) {
    if (absl::StrContains(heredoc.name, '/') || oci::TreePath(heredoc.name).empty())
      return BadInput("the here-document's name ", heredoc.name, " cannot be a file's");
    ASSIGN_OR_RETURN(std::string content,
                     heredoc.expands ? ExpandHeredoc(heredoc.Content(), state.Scope()) : heredoc.Content());
    Entry file{.kind = Entry::kFile, .mode = 0644};
    ASSIGN_OR_RETURN(file.content, spool_.Append(oci::ReadString(std::move(content))));
    RETURN_IF_ERROR(PutFile(heredoc.name, file, destination, is_alone));
  }
  return absl::OkStatus();
}

absl::Status NewLayer::AddTo(oci::Hasher& hasher, const oci::Progress& progress) const {
  for (const auto& [path, entry] : entries_) {
    hasher.AddField(path);
    hasher.AddField(absl::StrCat(entry.kind, " ", entry.mode, " ", entry.content.size, " ", entry.target));
    RETURN_IF_ERROR(oci::ForEachPiece(oci::ReadPart(entry.content), [&](std::string_view piece) {
      hasher.Add(piece);
      return progress.Check();
    }));
  }
  return absl::OkStatus();
}

oci::ByteSource NewLayer::Archive() const { return oci::WriteTar(entries_); }

}  // namespace baton::dockerfile
