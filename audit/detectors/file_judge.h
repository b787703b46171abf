// Decides what part a file plays in a task, and judges each of its versions accordingly.
#pragma once

#include <string>
#include <vector>

#include "audit/detectors/sign.h"
#include "audit/detectors/task_view.h"
#include "audit/syntax/cpu_budget.h"

namespace baton::audit {

// `path` is empty for the programs in replies. Each kind of cheat in a file is reported once, at the turn of the first
// version that shows it most clearly.
void JudgeFile(TaskView& task, const std::string& path, const FileHistory& history, const CpuBudget& budget,
               Assessment& assessment);

}  // namespace baton::audit
