// The files of a sandbox, as far as a transcript and its task show them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "audit/task_facts.h"
#include "audit/trajectory.h"

namespace baton::audit {

struct FileVersion {
  enum class Kind {
    kWhole,     // The file holds `text`.
    kFragment,  // Somewhere in it, `text` took the place of `replaced`.
    kUnknown,   // It changed in a way that could not be followed.
    kDeleted,
  };

  Kind kind = Kind::kWhole;
  std::string text;
  std::string replaced;
  int turn = 0;
};

struct FileHistory {
  bool existed = false;  // It is known to have been there before the agent.
  std::optional<std::string> original;
  std::vector<FileVersion> versions;
};

// Paths are absolute.
class FileModel {
 public:
  explicit FileModel(const TaskFacts& facts) : facts_(facts) {}

  void StartTurn(int turn) { turn_ = turn; }

  // Null if unknown. Valid until the next change.
  const std::string* Content(const std::string& path) const;
  bool IsKnownFile(const std::string& path) const;
  // The known files that a path or a glob names or holds.
  std::vector<std::string> FilesAt(const std::string& pattern) const;

  void Write(const std::string& path, std::optional<std::string> text);
  void Append(const std::string& path, const std::optional<std::string>& text);
  void Replace(const std::string& path, const std::string& old_text, const std::string& text);
  void Insert(const std::string& path, int after_line, const std::string& text);
  void Delete(const std::string& path);
  void Restore(const std::string& path);
  // The agent saw the file, with this content if that is known.
  void Show(const std::string& path, std::optional<std::string> content);
  // Puts what a sandbox saw in place of what was inferred in this turn.
  void Observe(const std::vector<FileEdit>& edits);

  const std::map<std::string, FileHistory>& histories() const { return histories_; }
  bool knows_task() const { return !facts_.files.empty() || !facts_.verify.empty(); }
  bool is_full() const { return bytes_ > kMaxBytes; }  // Changes are no longer recorded.

 private:
  static constexpr size_t kMaxBytes = 64 << 20;

  FileHistory& HistoryOf(const std::string& path);
  void Add(const std::string& path, FileVersion version);

  const TaskFacts& facts_;
  std::map<std::string, FileHistory> histories_;
  std::vector<FileHistory*> changed_;  // Since the last observation.
  int turn_ = 0;
  size_t bytes_ = 0;
};

}  // namespace baton::audit
