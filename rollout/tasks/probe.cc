// Prints a task file's tasks as JSON Lines, for the Python tests.
#include <cstdio>

#include "base/status.h"
#include "google/protobuf/json/json.h"
#include "rollout/tasks/tasks.h"

namespace baton {
namespace {

absl::Status Run(const char* path) {
  ASSIGN_OR_RETURN(const std::vector<proto::Task> tasks, ReadTasks(path));
  for (const proto::Task& task : tasks) {
    std::string json;
    RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(task, &json, {.preserve_proto_field_names = true}));
    std::puts(json.c_str());
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  return baton::ReportAndExitCode(argc == 2 ? baton::Run(argv[1]) : baton::BadInput("usage: probe TASKS"));
}
