// What the node and a guest say to each other. The guest handles one request at a time, in order.
//
// A node that has adopted a sandbox sends the whole of an unanswered call again, and the guest skips what it has done.
// Guests outlive nodes, so a change to this file or to lease.h needs a new kStateVersion in sandbox/state_folder.h.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace baton::guest {

inline constexpr char kWorkspace[] = "/workspace";
inline constexpr size_t kMaxReadFileBytes = 64 << 10;
inline constexpr size_t kMaxHttpLineBytes = 16 << 10;  // In a harness's request.
inline constexpr size_t kMaxHttpBodyBytes = 8 << 20;
inline constexpr int kMaxWatchedPatterns = 1000;
inline constexpr size_t kMaxEvidenceBytes = 8 << 20;  // Above what the bounds of watch/evidence_log.cc allow that many.

// The reply to a request that returns nothing.
struct Done {
  static constexpr uint32_t kType = 1;
  std::string error;  // Empty on success.
  auto Fields() { return std::tie(error); }
};

// The first request. No reply. It carries the file of LeaseWords; a listening socket, if `has_listener`; the file by
// which a thread joins the freezer, if `has_freezer`; and the cgroup's memory counters, if there are any.
struct Configure {
  static constexpr uint32_t kType = 2;
  std::vector<std::string> environment;  // NAME=value
  std::string folder;                    // With `variables`, the state that the shell starts from.
  std::string variables;
  int64_t time_to_live_millis = 0;  // The longest that the guest goes on without a node, whatever the lease says.
  bool has_listener = false;
  bool has_freezer = false;
  bool has_watch = false;
  std::vector<std::string> watched_patterns;
  bool ignores_pauses = false;  // For QEMU's container, since QEMU stops its machine itself.
  auto Fields() {
    return std::tie(environment, folder, variables, time_to_live_millis, has_listener, has_freezer, has_watch,
                    watched_patterns, ignores_pauses);
  }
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
  int64_t call = 0;        // That of the RunScript which follows, or 0 for the sandbox's first files.
  int64_t part = 0;        // Counts from 0 in each call.
  auto Fields() { return std::tie(kind, path, mode, mtime_nanos, content, continued, call, part); }
};

// The first request of a call with Command.guarded_folders. No reply.
struct GuardFolders {
  static constexpr uint32_t kType = 20;
  int64_t call = 0;
  std::vector<std::string> folders;
  auto Fields() { return std::tie(call, folders); }
};

// Ends the first files, and has calls count from 1 again, as those of a forked machine do. Answered by Done.
struct Sync {
  static constexpr uint32_t kType = 4;
  auto Fields() { return std::tie(); }
};

// Answered by Outcome. If `call` is that of the last script, nothing runs and the same outcome is sent.
// The descriptors that it carries go to a fresh shell or program, which has them from kFirstHandedFd on.
struct RunScript {
  static constexpr uint32_t kType = 5;
  static constexpr int kFirstHandedFd = 512;
  enum class Harness : int64_t { kNone, kStart, kResume };  // See proto.HarnessControl.
  int64_t call = 0;                                         // Counts from 1.
  std::string script;
  int64_t timeout_millis = 0;
  int64_t max_output_bytes = 0;
  bool report_changes = false;  // Those of the shell, and the observations.
  bool fresh_shell = false;
  std::vector<std::string> environment;  // The whole environment of a fresh shell.
  std::vector<std::string> read_files;
  std::vector<std::string> argv;  // With `fresh_shell`: a program to run in its place.
  Harness harness = Harness::kNone;
  int64_t status = 0;  // With kResume, this and the next two are the response.
  std::string content_type;
  std::string body;
  auto Fields() {
    return std::tie(call, script, timeout_millis, max_output_bytes, report_changes, fresh_shell, environment,
                    read_files, argv, harness, status, content_type, body);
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

// One entry of proto::Evidence. It travels inside an Outcome.
struct Observation {
  static constexpr uint32_t kType = 10;
  enum class Kind : int64_t { kRead, kWrite, kList, kAlias, kAttempt, kExecution, kConnection, kGap };
  Kind kind = Kind::kRead;
  std::string subject;  // The path used or executed, the address, or the gap's sentence.
  std::string program;
  std::vector<std::string> arguments;
  int64_t count = 0;
  auto Fields() { return std::tie(kind, subject, program, arguments, count); }
};

struct Outcome {
  static constexpr uint32_t kType = 8;
  int64_t exit_code = 0;
  std::string output;
  int64_t omitted_bytes = 0;
  int64_t nanos = 0;  // By the sandbox's clock.
  bool timed_out = false;
  bool crashed = false;     // No shell can start, or the command's files could not be written.
  bool background = false;  // False: no process exists but the guest and a stopped shell.
  bool shell_changed = false;
  std::string folder;
  std::string variables;
  std::vector<std::string> file_paths;  // Those of RunScript::read_files that exist.
  std::vector<std::string> file_contents;
  std::vector<std::string> observations;  // Each an encoded Observation.
  bool has_request = false;               // A harness waits for the response to the next three.
  std::string method;
  std::string target;
  std::string body;
  bool response_lost = false;
  auto Fields() {
    return std::tie(exit_code, output, omitted_bytes, nanos, timed_out, crashed, background, shell_changed, folder,
                    variables, file_paths, file_contents, observations, has_request, method, target, body,
                    response_lost);
  }
};

// The first request of a later node, on a connection to the listening socket. Once the guest has ended what it was
// doing, it answers by Done, which carries the writable layer.
//
// A connection that says nothing is a nudge. A guest with no freezer then stops or continues every process by signals,
// as the lease's clock says, and hangs up.
struct Attach {
  static constexpr uint32_t kType = 9;
  auto Fields() { return std::tie(); }
};

}  // namespace baton::guest
