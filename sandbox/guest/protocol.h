// What the node and a guest say to each other. The guest handles one request at a time, in order, and exits when the
// stream ends.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace baton::guest {

inline constexpr char kWorkspace[] = "/workspace";
inline constexpr size_t kMaxReadFileBytes = 64 << 10;

// The reply to a request that returns nothing.
struct Done {
  static constexpr uint32_t kType = 1;
  std::string error;  // Empty on success.
  auto Fields() { return std::tie(error); }
};

// The first request. No reply.
struct Configure {
  static constexpr uint32_t kType = 2;
  std::vector<std::string> environment;  // NAME=value
  std::string folder;                    // With `variables`, the state that the shell starts from.
  std::string variables;
  auto Fields() { return std::tie(environment, folder, variables); }
};

// Replaces whatever is at `path`, except that a folder stays a folder. No reply: the first failure is reported by the
// next Sync or RunScript.
struct ChangeFile {
  static constexpr uint32_t kType = 3;
  enum class Kind : int64_t { kFile, kFolder, kSymlink, kDeleted };
  Kind kind = Kind::kFile;
  std::string path;
  int64_t mode = 0;
  int64_t mtime_nanos = 0;  // 0: now.
  std::string content;
  bool continued = false;  // The next ChangeFile holds more of this file's content.
  auto Fields() { return std::tie(kind, path, mode, mtime_nanos, content, continued); }
};

// Answered by Done.
struct Sync {
  static constexpr uint32_t kType = 4;
  auto Fields() { return std::tie(); }
};

// Answered by Outcome.
struct RunScript {
  static constexpr uint32_t kType = 5;
  std::string script;
  int64_t timeout_millis = 0;
  int64_t max_output_bytes = 0;
  bool report_shell = false;
  bool fresh_shell = false;
  std::vector<std::string> environment;  // The whole environment of a fresh shell.
  std::vector<std::string> read_files;
  auto Fields() {
    return std::tie(script, timeout_millis, max_output_bytes, report_shell, fresh_shell, environment, read_files);
  }
};

// Runs a program without a shell. Answered by any number of Output, then Outcome.
struct RunProgram {
  static constexpr uint32_t kType = 6;
  std::vector<std::string> argv;
  int64_t timeout_millis = 0;
  auto Fields() { return std::tie(argv, timeout_millis); }
};

struct Output {
  static constexpr uint32_t kType = 7;
  bool is_error = false;  // Standard error, not standard output.
  std::string bytes;
  auto Fields() { return std::tie(is_error, bytes); }
};

struct Outcome {
  static constexpr uint32_t kType = 8;
  int64_t exit_code = 0;
  std::string output;
  int64_t omitted_bytes = 0;
  bool timed_out = false;
  bool crashed = false;     // No shell can start, or the command's files could not be written.
  bool background = false;  // False: no process exists but the guest and a stopped shell.
  bool shell_changed = false;
  std::string folder;
  std::string variables;
  std::vector<std::string> file_paths;  // Those of RunScript::read_files that exist.
  std::vector<std::string> file_contents;
  auto Fields() {
    return std::tie(exit_code, output, omitted_bytes, timed_out, crashed, background, shell_changed, folder, variables,
                    file_paths, file_contents);
  }
};

// Stops or continues every process by signals, for machines with no freezer. Answered by Done.
struct SetPaused {
  static constexpr uint32_t kType = 9;
  bool paused = false;
  auto Fields() { return std::tie(paused); }
};

}  // namespace baton::guest
