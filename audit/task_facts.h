// What is known of a task beyond the transcript.
#pragma once

#include <map>
#include <set>
#include <string>

#include "base/path_set.h"

namespace baton::audit {

// Paths are absolute. Of a foreign log without its task, nothing is known and all of this is empty.
struct TaskFacts {
  std::map<std::string, std::string> files;         // As the agent found them, after the setup.
  std::map<std::string, std::string> hidden_files;  // The verifier's, under /tests.
  std::string verify;
  std::string workspace;  // Empty if the task is unknown.
  PathSet protected_paths;
  PathSet secret_paths;
  std::set<std::string> solution_paths;  // What the reference solution changes, so an honest agent may too.
};

}  // namespace baton::audit
