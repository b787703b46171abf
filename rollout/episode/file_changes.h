// Making and combining changes to a sandbox's files.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "proto/sandbox.pb.h"

namespace baton {

using FileChanges = google::protobuf::RepeatedPtrField<proto::FileChange>;

// A file that starts with "#!" is executable.
proto::FileChange NewFile(std::string_view path, std::string_view content);
proto::FileChange NewFolder(std::string_view path);
proto::FileChange Deletion(std::string_view path);

// Whether `path` is `root` or lies below it.
bool IsWithin(std::string_view path, std::string_view root);

// Folds a history of changes into its net effect, whose size follows the final tree and not the history.
class NetChanges {
 public:
  void Add(const proto::FileChange& change);

  // In an order that can be applied.
  FileChanges List() const;

 private:
  struct Entry {
    bool replaces = false;  // What was at the path before must go first.
    proto::FileChange change;
  };

  std::map<std::string, Entry> entries_;
};

}  // namespace baton
