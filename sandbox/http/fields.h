// The members of a JSON object that a client sent.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/json.h"

namespace baton::sandbox::http {

// A member that is absent or null has its default, and unknown ones are ignored. So does one of the wrong type or out
// of range, and `status` then names the first such, in this object or in those that `Object` has returned.
class Fields {
 public:
  // `object` must outlive this.
  explicit Fields(const Json& object) : object_(&object) {}

  bool Has(const std::string& name) const { return Find(name) != nullptr; }
  // Absent, or an empty string, array or object.
  bool IsBlank(const std::string& name) const;

  bool Flag(const std::string& name, bool otherwise = false) const;
  double Number(const std::string& name, double otherwise, double least, double most) const;
  int64_t Integer(const std::string& name, int64_t otherwise, int64_t least, int64_t most) const;
  std::string Text(const std::string& name, const std::string& otherwise = "") const;
  std::string Bytes(const std::string& name) const;  // From base64.
  std::vector<std::string> Texts(const std::string& name) const;
  std::map<std::string, std::string> TextMap(const std::string& name) const;  // Without the null members.
  Fields Object(const std::string& name) const;
  const Json* Find(const std::string& name) const;

  // Records "NAME must be WANTED".
  void Refuse(const std::string& name, std::string_view wanted) const;
  absl::Status status() const { return *status_; }

 private:
  const Json* Expect(const std::string& name, Json::value_t type, std::string_view wanted) const;

  const Json* object_;  // Null if it is absent.
  std::string prefix_;
  std::shared_ptr<absl::Status> status_ = std::make_shared<absl::Status>();
};

}  // namespace baton::sandbox::http
