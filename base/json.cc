#include "base/json.h"

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/files.h"
#include "base/status.h"

namespace baton {
namespace {

// Builds a value from the parser's events. The library's own builder searches an ordered object for each new key, which
// takes minutes on a vocabulary, and it has no limit on depth, though copying and printing a value recurse.
class Builder final : public Json::json_sax_t {
 public:
  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(number_integer_t value) override { return Add(value); }
  bool number_unsigned(number_unsigned_t value) override { return Add(value); }
  bool number_float(number_float_t value, const string_t& /*spelling*/) override { return Add(value); }
  bool string(string_t& value) override { return Add(std::move(value)); }
  bool binary(binary_t& value) override { return Add(std::move(value)); }
  bool start_array(size_t /*size*/) override { return Open(); }
  bool start_object(size_t /*size*/) override { return Open(); }

  bool key(string_t& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override { return Add(Close().values); }

  bool end_object() override {
    Container container = Close();
    Json::object_t object;
    object.reserve(container.keys.size());
    absl::flat_hash_map<std::string_view, Json*> slots;  // Of a repeated key, the last value counts.
    for (size_t i = 0; i < container.keys.size(); ++i) {
      Json*& slot = slots[container.keys[i]];
      if (slot == nullptr) slot = &object.emplace_back(container.keys[i], nullptr).second;
      *slot = std::move(container.values[i]);
    }
    return Add(std::move(object));
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const Json::exception& error) override {
    constexpr size_t kLongestMessage = 300;  // The library quotes the last token, however long.
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    status_ = BadInput("invalid JSON: ", message.substr(0, kLongestMessage));
    return false;
  }

  absl::StatusOr<Json> Finish() && {
    RETURN_IF_ERROR(status_);
    return std::move(open_.front().values.front());
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool Add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool Open() {
    if (open_.size() > kMaxJsonDepth) status_ = BadInput("JSON is nested more than ", kMaxJsonDepth, " levels deep");
    open_.emplace_back();
    return status_.ok();
  }

  Container Close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::vector<Container> open_ = std::vector<Container>(1);  // The first receives the whole document.
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  // The library takes a NUL for the end of the text, and would ignore what follows.
  if (text.find('\0') != std::string_view::npos) return BadInput("invalid JSON: it holds a NUL byte");
  Builder builder;
  Json::sax_parse(text, &builder);
  return std::move(builder).Finish();
}

absl::StatusOr<Json> ReadJsonFile(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(path));
  return WithContext(ParseJson(text), path.string());
}

std::string DumpJson(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace baton
