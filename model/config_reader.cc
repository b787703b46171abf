#include "model/config_reader.h"

#include <algorithm>
#include <limits>

#include "base/json.h"
#include "base/status.h"

namespace baton {
namespace {

bool IsIntIn(const Json& value, int least, int most) {
  return value.is_number_integer() && value.get<double>() >= least && value.get<double>() <= most;
}

std::string Excerpt(const Json& value) {
  constexpr size_t kLongest = 60;
  const std::string text = DumpJson(value);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

}  // namespace

ConfigReader::ConfigReader(const Json& object) : object_(&object) {
  if (!object.is_object()) *status_ = BadInput("expected a JSON object, not ", Excerpt(object));
}

ConfigReader ConfigReader::Section(std::string_view key) {
  ConfigReader section = *this;
  section.object_ = Find(key);
  absl::StrAppend(&section.prefix_, key, ".");
  if (section.object_ != nullptr && !section.object_->is_object()) Reject(key, "an object");
  return section;
}

std::vector<std::string> ConfigReader::Keys() const {
  std::vector<std::string> keys;
  if (object_ == nullptr || !object_->is_object()) return keys;
  for (const auto& item : object_->items()) {
    if (!item.value().is_null()) keys.push_back(item.key());
  }
  return keys;
}

int ConfigReader::Int(std::string_view key, int least, int most, std::optional<int> fallback) {
  const Json* value = Find(key);
  if (value == nullptr && fallback >= least && fallback <= most) return *fallback;
  if (value != nullptr && IsIntIn(*value, least, most)) return value->get<int>();
  Reject(key, absl::StrCat("an integer from ", least, " to ", most));
  return least;
}

double ConfigReader::Number(std::string_view key, double least, std::optional<double> fallback) {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value != nullptr && value->is_number()) {
    const auto number = value->get<double>();
    if (number >= least && number <= std::numeric_limits<float>::max()) return number;
  }
  Reject(key, absl::StrCat("a float32 number of at least ", least));
  return least;
}

bool ConfigReader::Bool(std::string_view key, bool fallback) {
  const Json* value = Find(key);
  if (value == nullptr) return fallback;
  if (value->is_boolean()) return value->get<bool>();
  Reject(key, "true or false");
  return fallback;
}

std::string ConfigReader::String(std::string_view key, std::optional<std::string_view> fallback) {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return std::string(*fallback);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  Reject(key, "a string");
  return "";
}

std::vector<int> ConfigReader::Ints(std::string_view key, int least, int most) {
  const Json* value = Find(key);
  if (value == nullptr) return {};
  const auto in_range = [&](const Json& item) { return IsIntIn(item, least, most); };
  if (in_range(*value)) return {value->get<int>()};
  if (value->is_array() && std::ranges::all_of(*value, in_range)) return value->get<std::vector<int>>();
  Reject(key, absl::StrCat("a list of integers from ", least, " to ", most));
  return {};
}

std::vector<std::string> ConfigReader::Strings(std::string_view key) {
  const Json* value = Find(key);
  if (value == nullptr) return {};
  if (value->is_array() && std::ranges::all_of(*value, &Json::is_string)) return value->get<std::vector<std::string>>();
  Reject(key, "a list of strings");
  return {};
}

void ConfigReader::Only(std::string_view key, std::string_view json) {
  const Json* value = Find(key);
  if (value == nullptr || *value == Json::parse(json)) return;
  Require(false, key, absl::StrCat("= ", Excerpt(*value), " is not supported; only ", json, " is"));
}

void ConfigReader::Require(bool holds, std::string_view key, std::string_view problem) {
  if (!holds) status_->Update(BadInput(prefix_, key, " ", problem));
}

const Json* ConfigReader::Find(std::string_view key) const {
  if (object_ == nullptr) return nullptr;
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

void ConfigReader::Reject(std::string_view key, std::string_view expected) {
  const Json* value = Find(key);
  Require(false, key,
          value == nullptr ? absl::StrCat("is missing; it must be ", expected)
                           : absl::StrCat("must be ", expected, ", not ", Excerpt(*value)));
}

}  // namespace baton
