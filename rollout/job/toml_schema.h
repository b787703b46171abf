// TOML to and from a message whose fields carry the options of proto/job.proto.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace baton {

// Sets the keys that `text` names, joining relative paths to `folder`. Errors name `source`, the line and the key.
absl::Status MergeToml(std::string_view text, const std::string& source, const std::filesystem::path& folder,
                       google::protobuf::Message& message);

// Applies "a.b=value". The value is TOML, though a string needs no quotes. Within an array of tables, "a.0.b" names the
// first; the number may be left out if there is only one.
absl::Status ApplyOverride(std::string_view assignment, const std::filesystem::path& folder,
                           google::protobuf::Message& message);

// Gives every unset key its default, in every table.
void FillDefaults(google::protobuf::Message& message);

// The keys that are set, as text that MergeToml reads back.
std::string FormatToml(const google::protobuf::Message& message);

}  // namespace baton
