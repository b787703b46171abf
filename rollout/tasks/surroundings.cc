#include "rollout/tasks/surroundings.h"

#include <string>
#include <vector>

#include "base/egress/rules.h"
#include "base/files.h"
#include "base/status.h"
#include "rollout/tasks/fields.h"

namespace baton {
namespace {

using Rules = google::protobuf::RepeatedPtrField<std::string>;

// As many as the node takes.
constexpr size_t kMaxTaskLayers = 127;
constexpr size_t kMaxTaskRules = 1000;

// No image's name starts like a path, so which of the two is meant never depends on what happens to exist.
std::string AnchorImage(const std::string& name, const fs::path& folder) {
  const bool is_relative =
      name == "." || name == ".." || name.starts_with("./") || name.starts_with("../") || name.starts_with("~/");
  return is_relative ? ResolveUserPath(name, folder).string() : name;
}

// A data frame writes an empty cell as "".
absl::StatusOr<std::vector<std::string>> FilledList(const Json& record, std::string_view field, size_t most) {
  ASSIGN_OR_RETURN(std::vector<std::string> values, TextList(record, field));
  std::erase(values, "");
  if (values.size() > most) return BadInput("\"", field, "\" has ", values.size(), " entries; the limit is ", most);
  return values;
}

absl::Status ReadRules(const Json& record, std::string_view field, Rules& rules) {
  ASSIGN_OR_RETURN(const std::vector<std::string> values, FilledList(record, field, kMaxTaskRules));
  for (const std::string& rule : values) {
    RETURN_IF_ERROR(WithContext(egress::CheckRule(rule), absl::StrCat("\"", field, "\"")));
  }
  rules.Assign(values.begin(), values.end());
  return absl::OkStatus();
}

absl::Status ReadPhases(const Json& phases, proto::TaskNetwork& network) {
  for (const auto& [phase, rules] : phases.items()) {
    if (rules.is_null() || phase == "setup" || phase == "agent" || phase == "verify") continue;
    return BadInput("there is no phase \"", phase.substr(0, 100), R"("; use "setup", "agent" or "verify")");
  }
  RETURN_IF_ERROR(ReadRules(phases, "setup", *network.mutable_setup()));
  RETURN_IF_ERROR(ReadRules(phases, "agent", *network.mutable_agent()));
  return ReadRules(phases, "verify", *network.mutable_verify());
}

absl::Status ReadNetwork(const Json& row, proto::Task& task) {
  const Json* field = FindField(row, "network");
  if (field == nullptr) return absl::OkStatus();
  proto::TaskNetwork network;
  if (field->is_object()) {
    RETURN_IF_ERROR(WithContext(ReadPhases(*field, network), "\"network\""));
  } else if (field->is_array() || field->is_string()) {
    RETURN_IF_ERROR(ReadRules(row, "network", *network.mutable_agent()));
    *network.mutable_setup() = *network.mutable_verify() = network.agent();
  } else {
    return WrongType("network", "a list of hosts, or an object with such a list for each phase", *field);
  }
  if (network.ByteSizeLong() > 0) *task.mutable_network() = std::move(network);
  return absl::OkStatus();
}

}  // namespace

void AnchorImages(const fs::path& folder, Json& row) {
  for (const char* field : {"image", "layers"}) {
    if (!row.contains(field)) continue;
    // Iterating visits a lone string as it does a list's members.
    for (Json& name : row[field]) {
      if (name.is_string()) name = AnchorImage(name.get<std::string>(), folder);
    }
  }
}

absl::Status ReadSurroundings(const Json& row, const fs::path& folder, proto::Task& task) {
  ASSIGN_OR_RETURN(const std::string image, OptionalText(row, "image"));
  task.set_image(AnchorImage(image, folder));
  ASSIGN_OR_RETURN(const std::vector<std::string> layers, FilledList(row, "layers", kMaxTaskLayers));
  for (const std::string& layer : layers) task.add_layers(AnchorImage(layer, folder));
  return ReadNetwork(row, task);
}

}  // namespace baton
