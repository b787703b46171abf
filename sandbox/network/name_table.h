// The addresses that stand in for names inside one sandbox.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace baton::network {

// It lies in a file that the guest keeps, so that a program's cached address holds under the next node. The guest can
// write the file too, so a name from it is only a claim. The latest 1,024 names are kept.
class NameTable {
 public:
  // Empty unless the file is safe to map. The descriptor is not kept.
  static std::optional<NameTable> Map(int file);

  // `name` is canonical.
  uint32_t StandInFor(const std::string& name);
  std::optional<std::string> NameOf(uint32_t stand_in) const;

 private:
  struct Content;
  explicit NameTable(Content* content);

  std::unique_ptr<Content, void (*)(Content*)> content_;
};

}  // namespace baton::network
