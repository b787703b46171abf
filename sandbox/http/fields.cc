#include "sandbox/http/fields.h"

#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "base/status.h"

namespace baton::sandbox::http {

const Json* Fields::Find(const std::string& name) const {
  if (object_ == nullptr) return nullptr;
  const auto member = object_->find(name);
  return member == object_->end() || member->is_null() ? nullptr : &*member;
}

void Fields::Refuse(const std::string& name, std::string_view wanted) const {
  status_->Update(BadInput(prefix_, name.substr(0, 200), " must be ", wanted));
}

const Json* Fields::Expect(const std::string& name, Json::value_t type, std::string_view wanted) const {
  const Json* value = Find(name);
  if (value == nullptr || value->type() == type) return value;
  Refuse(name, wanted);
  return nullptr;
}

bool Fields::IsBlank(const std::string& name) const {
  const Json* value = Find(name);
  return value == nullptr || (value->is_string() ? value->get_ref<const std::string&>().empty() : value->empty());
}

bool Fields::Flag(const std::string& name, bool otherwise) const {
  const Json* value = Expect(name, Json::value_t::boolean, "true or false");
  return value == nullptr ? otherwise : value->get<bool>();
}

double Fields::Number(const std::string& name, double otherwise, double least, double most) const {
  const Json* value = Find(name);
  if (value == nullptr) return otherwise;
  if (value->is_number() && value->get<double>() >= least && value->get<double>() <= most) return value->get<double>();
  Refuse(name, absl::StrFormat("a number from %.15g to %.15g", least, most));
  return otherwise;
}

int64_t Fields::Integer(const std::string& name, int64_t otherwise, int64_t least, int64_t most) const {
  const double value = Number(name, otherwise, least, most);
  if (value != std::floor(value)) Refuse(name, "a whole number");
  return static_cast<int64_t>(value);
}

std::string Fields::Text(const std::string& name, const std::string& otherwise) const {
  const Json* value = Expect(name, Json::value_t::string, "a string");
  return value == nullptr ? otherwise : value->get<std::string>();
}

std::string Fields::Bytes(const std::string& name) const {
  const std::string text = Text(name);
  std::string bytes;
  if (!absl::Base64Unescape(text, &bytes) && !absl::WebSafeBase64Unescape(text, &bytes)) Refuse(name, "base64");
  return bytes;
}

std::vector<std::string> Fields::Texts(const std::string& name) const {
  std::vector<std::string> texts;
  const Json* array = Expect(name, Json::value_t::array, "an array of strings");
  if (array == nullptr) return texts;
  for (const Json& value : *array) {
    if (!value.is_string()) {
      Refuse(name, "an array of strings");
      break;
    }
    texts.push_back(value.get<std::string>());
  }
  return texts;
}

std::map<std::string, std::string> Fields::TextMap(const std::string& name) const {
  std::map<std::string, std::string> texts;
  const Fields map = Object(name);
  if (map.object_ == nullptr) return texts;
  for (const auto& [key, value] : map.object_->get_ref<const Json::object_t&>()) {
    if (value.is_string()) {
      texts[key] = value.get<std::string>();
    } else if (!value.is_null()) {
      map.Refuse(key, "a string");
      break;
    }
  }
  return texts;
}

Fields Fields::Object(const std::string& name) const {
  Fields inner = *this;
  inner.object_ = Expect(name, Json::value_t::object, "an object");
  inner.prefix_ += name + ".";
  return inner;
}

}  // namespace baton::sandbox::http
