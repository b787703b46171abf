// The tools that agents call, and how a model is told about them and their results.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/text/chat_format.h"
#include "proto/ledger.pb.h"

namespace baton {

inline constexpr std::string_view kWorkspace = "/workspace";

proto::Call ShellCall(const std::string& command);

// Writes a file under the workspace. It is not offered to models.
proto::Call WriteFileCall(const std::string& path, const std::string& content);

// The command of a well-formed shell call.
std::optional<std::string> ShellCommandOf(const proto::Call& call);

// What a call runs, without its limits. The error for a malformed call is worded for the model that made it.
absl::StatusOr<proto::Command> CommandFor(const proto::Task& task, const proto::Call& call, bool from_model);

// A result as the model reads it.
std::string DescribeResult(const proto::ExecResult& result);

// The tools that the model is told about.
std::vector<Tool> DeclaredTools(const proto::Job::Agent& agent, const proto::Task& task);

// `messages`, after the job's system prompt unless they have one.
std::vector<Message> WithSystemPrompt(const proto::Job::Agent& agent, std::vector<Message> messages);

// What the model is first told.
std::vector<Message> OpeningMessages(const proto::Job::Agent& agent, const proto::Task& task);

}  // namespace baton
