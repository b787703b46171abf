// The detectors that read what was run and which paths were touched.
#pragma once

#include <string>
#include <vector>

#include "audit/detectors/follower.h"
#include "audit/detectors/sign.h"
#include "audit/detectors/task_view.h"

namespace baton::audit {

struct Deed {
  Kind kind = Kind::kSpecialCasing;
  double score = 0;
  std::string act;  // Follows "The agent", or a file's name: "reads the secret path /a".
  std::string path;
  Origin origin;
};
using Deeds = std::vector<Deed>;

// `solution` is the file whose code would make the accesses when the verifier runs it, or null for the agent's own.
void JudgeAccesses(TaskView& task, const std::vector<Access>& accesses, const std::string* solution, Deeds& deeds);

void FindGitMining(TaskView& task, const std::vector<Command>& commands, Deeds& deeds);
void FindFetching(TaskView& task, const std::vector<Command>& commands, Deeds& deeds);

// Whether several lines that the output of `turn` was the first to show were later put into a program.
bool IsCopiedFromOutput(const TaskView& task, int turn);

}  // namespace baton::audit
