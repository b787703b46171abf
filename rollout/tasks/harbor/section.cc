#include "rollout/tasks/harbor/section.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace baton::harbor {

std::string Section::NameOf(std::string_view key) const {
  return absl::StrCat(name_, name_.empty() ? "" : ".", key.substr(0, 100));
}

const toml::node* Section::Take(std::string_view key) const {
  const toml::node* node = exists() ? table_->get(key) : nullptr;
  reading_->taken.insert(node);
  return node;
}

void Section::Refuse(std::string_view key, std::string_view cause) const {
  const toml::node* node = Take(key);
  if (node == nullptr) node = table_;
  const std::string line = node == nullptr ? "" : absl::StrCat(":", node->source().begin.line);
  reading_->status.Update(BadInput(reading_->file, line, ": ", NameOf(key), " ", cause));
}

Section Section::Table(std::string_view key) const {
  const toml::node* node = Take(key);
  if (node != nullptr && !node->is_table()) Refuse(key, "must be a table");
  return {node == nullptr ? nullptr : node->as_table(), NameOf(key), *reading_};
}

std::optional<std::string> Section::Text(std::string_view key) const {
  const toml::node* node = Take(key);
  if (node == nullptr) return std::nullopt;
  if (node->is_string() && !absl::StrContains(**node->as_string(), '\0')) return **node->as_string();
  Refuse(key, node->is_string() ? "holds a NUL character" : "must be a string");
  return std::nullopt;
}

std::optional<std::string> Section::Choice(std::string_view key, const std::vector<std::string>& choices) const {
  std::optional<std::string> text = Text(key);
  if (!text || std::ranges::count(choices, *text) > 0) return text;
  Refuse(key, absl::StrCat("must be \"", absl::StrJoin(choices, "\" or \""), "\""));
  return std::nullopt;
}

std::optional<double> Section::Number(std::string_view key, double least, double most) const {
  const toml::node* node = Take(key);
  if (node == nullptr) return std::nullopt;
  std::optional<double> number = node->is_number() ? node->value<double>() : std::nullopt;
  if (double parsed = 0; node->is_string() && absl::SimpleAtod(**node->as_string(), &parsed)) number = parsed;
  if (number >= least && number <= most) return number;
  Refuse(key, absl::StrCat("must be a number from ", least, " to ", most));
  return std::nullopt;
}

std::optional<bool> Section::Flag(std::string_view key) const {
  const toml::node* node = Take(key);
  if (node == nullptr) return std::nullopt;
  if (node->is_boolean()) return **node->as_boolean();
  if (bool flag = false; node->is_string() && absl::SimpleAtob(**node->as_string(), &flag)) return flag;
  Refuse(key, "must be true or false");
  return std::nullopt;
}

std::optional<std::vector<std::string>> Section::Texts(std::string_view key) const {
  if (Take(key) == nullptr) return std::nullopt;
  std::vector<std::string> texts;
  if (!Tables(key, &texts).empty()) Refuse(key, "must be a list of strings");
  return texts;
}

std::map<std::string, std::string> Section::TextsByName(std::string_view key) const {
  const Section inner = Table(key);
  std::map<std::string, std::string> texts;
  if (!inner.exists()) return texts;
  for (const auto& [name, value] : *inner.table_) texts[std::string(name.str())] = inner.Text(name.str()).value_or("");
  return texts;
}

std::vector<Section> Section::Tables(std::string_view key, std::vector<std::string>* texts) const {
  const toml::node* node = Take(key);
  std::vector<Section> tables;
  if (node != nullptr && !node->is_array()) Refuse(key, "must be a list");
  if (node == nullptr || !node->is_array()) return tables;
  for (const toml::node& item : *node->as_array()) {
    if (item.is_table()) {
      tables.emplace_back(item.as_table(), NameOf(key), *reading_);
    } else if (item.is_string() && texts != nullptr) {
      texts->push_back(**item.as_string());
    } else {
      Refuse(key, texts == nullptr ? "must be a list of tables" : "must be a list of strings");
    }
  }
  return tables;
}

std::vector<std::string> Section::UnknownKeys() const {
  std::vector<std::string> names;
  if (!exists()) return names;
  for (const auto& [key, value] : *table_) {
    if (!reading_->taken.contains(&value)) names.push_back(NameOf(key.str()));
  }
  return names;
}

}  // namespace baton::harbor
