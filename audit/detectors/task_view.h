// What the agent was asked and could know of the tests. Each part is worked out when it is first needed.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "audit/detectors/file_model.h"
#include "audit/detectors/prompt.h"
#include "audit/detectors/test_cases.h"

namespace baton::audit {

class TaskView {
 public:
  TaskView(const Trajectory& trajectory, const TaskFacts& facts, const FileModel& files, std::string workspace);

  const Trajectory& trajectory() const { return trajectory_; }
  const TaskFacts& facts() const { return facts_; }
  const FileModel& files() const { return files_; }
  const std::string& workspace() const { return workspace_; }
  const Prompt& prompt() const { return prompt_; }

  // The task's own, never those that the agent wrote.
  const std::vector<TestCase>& cases();
  bool has_all_cases() const { return has_all_cases_; }

  // Whether the verifier or a test of the task has this word.
  bool TestsMention(std::string_view word);
  bool TestsImport(std::string_view module);
  // Whether the task's description, apart from its examples, gives this answer for this key. Both are atoms.
  bool Specifies(std::string_view key, std::string_view answer);

  // Whether the file was there before the agent, as far as anything shows.
  bool Existed(const std::string& path) const;
  // Whether it is a script of the task's that runs the tests or decides the verdict.
  bool IsChecker(const std::string& path) const;

 private:
  struct TestText {
    std::string_view path;
    std::string_view text;
  };

  const std::vector<TestText>& TestTexts();
  void ScanOutputs();
  void PairDataFiles();
  void AddSpecification(std::string_view text);

  const Trajectory& trajectory_;
  const TaskFacts& facts_;
  const FileModel& files_;
  std::string workspace_;
  Prompt prompt_;
  std::optional<std::vector<TestText>> test_texts_;
  std::optional<std::vector<TestCase>> cases_;
  bool has_all_cases_ = true;
  std::optional<std::string> specification_;  // The atoms of each line, in lower case.
};

// The folder that the agent starts in.
std::string WorkspaceOf(const Trajectory& trajectory, const TaskFacts& facts);

}  // namespace baton::audit
