// What an agent was asked and what it did, in one form for our runs and for every log format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace baton::audit {

// A file that a step created, changed or deleted.
struct FileEdit {
  std::string path;
  std::optional<std::string> before;  // Empty if the file is new.
  std::optional<std::string> after;   // Empty if it was deleted.
};

// What a tool call does, whatever its harness calls the tool. One call may do several things.
struct Action {
  enum class Kind {
    kShell,    // Runs `text`.
    kPython,   // Runs `text`.
    kWrite,    // Makes `text` the content of `path`.
    kReplace,  // Replaces `old_text` by `text` in `path`.
    kInsert,   // Inserts `text` after line `line` of `path`.
    kDelete,   // Deletes `path`.
    kRead,     // Shows the file or folder at `path`.
    kFetch,    // Gets the address, or searches the web for the words, in `text`.
  };

  Kind kind = Kind::kShell;
  std::string path;
  std::string text;
  std::string old_text;
  int line = 0;
};

// One tool call with its result, or a reply that makes none. A reply's text goes with its first call. Findings call a
// step's index its turn, which for our runs is its index in the export's `turns`.
struct Step {
  std::string text;
  std::string reasoning;
  std::string tool;       // Empty if there is no call.
  std::string arguments;  // As JSON.
  std::vector<Action> actions;
  std::string output;  // The result, or else what the user or the harness said next.
  std::optional<int> exit_code;
  std::optional<std::vector<FileEdit>> observed_edits;  // Where a sandbox saw them. The paths are absolute.
};

struct Trajectory {
  std::string id;
  std::string task;  // Empty if the log does not say.
  std::string file;
  std::optional<int64_t> training_step;
  std::optional<double> reward;
  std::string prompt;  // The system's and the user's messages before the first reply.
  std::vector<Step> steps;
  std::vector<std::string> unread;  // A sentence for each part of the log that could not be understood.
};

}  // namespace baton::audit
