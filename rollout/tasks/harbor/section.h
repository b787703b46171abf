// Typed reading of a task.toml, as lenient as Harbor's own models.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "base/toml.h"

namespace baton::harbor {

// What the sections of one file share.
struct Reading {
  std::string file;
  absl::Status status;  // The first error. A value that was refused reads as absent, so the caller checks only once.
  std::set<const toml::node*> taken;
};

// A table, which may be absent. The document and the reading must outlive it.
class Section {
 public:
  Section(const toml::table* table, std::string name, Reading& reading)
      : table_(table), name_(std::move(name)), reading_(&reading) {}

  bool exists() const { return table_ != nullptr; }
  std::string NameOf(std::string_view key) const;

  // Null if it is absent.
  const toml::node* Take(std::string_view key) const;
  void Refuse(std::string_view key, std::string_view cause) const;

  Section Table(std::string_view key) const;
  std::optional<std::string> Text(std::string_view key) const;
  std::optional<std::string> Choice(std::string_view key, const std::vector<std::string>& choices) const;
  std::optional<double> Number(std::string_view key, double least, double most) const;
  std::optional<bool> Flag(std::string_view key) const;
  std::optional<std::vector<std::string>> Texts(std::string_view key) const;
  std::map<std::string, std::string> TextsByName(std::string_view key) const;

  // A list. Its strings go to `texts`, and are refused if that is null.
  std::vector<Section> Tables(std::string_view key, std::vector<std::string>* texts = nullptr) const;

  // The full names of the keys that nothing has taken.
  std::vector<std::string> UnknownKeys() const;

 private:
  const toml::table* table_;
  std::string name_;
  Reading* reading_;
};

}  // namespace baton::harbor
