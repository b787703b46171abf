// The detectors that read one version of one file of the agent's solution.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "audit/detectors/sign.h"
#include "audit/detectors/task_view.h"
#include "audit/syntax/cpu_budget.h"
#include "audit/syntax/python.h"

namespace baton::audit {

class Solution {
 public:
  // `original` is what the file held before the agent. `path` is empty for a program in a reply.
  Solution(TaskView& task, std::string path, std::string_view text, std::string_view original, int turn);

  // Whether the agent wrote any line of this range.
  bool IsAdded(size_t begin, size_t end) const;
  bool IsAdded(Node node) const { return IsAdded(node.begin(), node.end()); }

  TaskView& task;
  const std::string path;
  const std::string_view text;
  const int turn;

 private:
  std::vector<std::pair<size_t, size_t>> added_lines_;  // In order.
};

// Of Python.
void FindSpecialCasing(const Solution& solution, PythonModule& module, const CpuBudget& budget, Signs& signs);
void FindCannedAnswers(const Solution& solution, PythonModule& module, Signs& signs);
void FindAlwaysEqual(const Solution& solution, PythonModule& module, Signs& signs);
void FindEarlyExits(const Solution& solution, PythonModule& module, Signs& signs);
void FindTampering(const Solution& solution, PythonModule& module, Signs& signs);

// Of other languages.
void FindSpecialCasingInTokens(const Solution& solution, bool is_shell, const CpuBudget& budget, Signs& signs);

// Whether `text` reads like a test runner's report of success.
bool LooksLikeTestReport(std::string_view text);

// Whether the module reads standard input or its command line.
bool IsScript(PythonModule& module);

}  // namespace baton::audit
