// Reading a request's JSON, with errors that name the field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton::api {

// A value with the path that leads to it, such as "messages[2].content". Null counts as absent. The JSON must outlive
// it. Errors are InvalidArgument, and begin with the path.
class Field {
 public:
  explicit Field(const Json& root) : value_(&root) {}

  // Absent unless this is an object that has `key`.
  Field operator[](std::string_view key) const;

  bool present() const { return !value_->is_null(); }
  const Json& json() const { return *value_; }

  // "PATH " and `complaint`.
  absl::Status Error(std::string_view complaint) const;

  absl::Status RequireObject() const;
  absl::StatusOr<std::string> RequiredString() const;

  // An absent value is empty, false or nullopt.
  absl::StatusOr<std::string> String() const;
  absl::StatusOr<bool> Bool() const;
  absl::StatusOr<std::optional<int64_t>> Integer(int64_t least, int64_t most) const;
  absl::StatusOr<std::optional<double>> Number(double least, double most) const;
  absl::StatusOr<std::vector<Field>> List(size_t most = 100'000) const;

 private:
  Field(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  const Json* value_;
  std::string path_;
};

// InvalidArgument unless `body` is a JSON object.
absl::StatusOr<Json> ParseBody(std::string_view body);

}  // namespace baton::api
