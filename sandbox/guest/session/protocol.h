// What the node says on a connection of its own to the guest's listening socket, beside Exec.
//
// The guest only routes such a connection. A session process, which has the agent's rights, serves it. So a session can
// be frozen or killed at any time, and the node believes it only within bounds. A Failure may come in place of any
// reply. Paths are absolute. A change here needs a new kStateVersion, as one of guest/protocol.h does.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "sandbox/guest/protocol.h"

namespace baton::guest::session {

inline constexpr size_t kPieceBytes = 64 << 10;  // The most content or output in one reply.
inline constexpr size_t kMaxProcesses = 1000;    // Each costs the guest a descriptor.
inline constexpr size_t kMaxListeners = 64;      // Of one process; and as many may wait to give it input.
inline constexpr size_t kMaxStageOutputBytes = 4 << 20;

struct Failure {
  static constexpr uint32_t kType = 200;
  enum class Step : int64_t { kSession, kFind, kFolder, kTerminal, kProgram, kInput, kFile, kWatch };
  Step step = Step::kSession;
  int64_t error = 0;  // An errno.
  auto Fields() { return std::tie(step, error); }
};

// Processes.

// A first frame. Answered by Started, any number of Printed, and Ended.
struct StartProcess {
  static constexpr uint32_t kType = 210;
  std::vector<std::string> argv;
  std::vector<std::string> environment;  // NAME=value, added to the sandbox's.
  std::string folder;                    // Empty: the workspace.
  bool keep_input_open = false;
  bool has_terminal = false;
  int64_t columns = 0;
  int64_t rows = 0;
  int64_t timeout_millis = 0;  // 0: no limit.
  std::string tag;
  auto Fields() {
    return std::tie(argv, environment, folder, keep_input_open, has_terminal, columns, rows, timeout_millis, tag);
  }
};

struct Started {
  static constexpr uint32_t kType = 211;
  int64_t pid = 0;
  auto Fields() { return std::tie(pid); }
};

struct Printed {
  static constexpr uint32_t kType = 212;
  enum class Stream : int64_t { kOutput, kErrors, kTerminal };
  Stream stream = Stream::kOutput;
  std::string bytes;
  auto Fields() { return std::tie(stream, bytes); }
};

struct Ended {
  static constexpr uint32_t kType = 213;
  int64_t exit_code = 0;  // 128 + the signal if it was killed.
  int64_t signal = 0;
  bool timed_out = false;
  int64_t nanos = 0;
  auto Fields() { return std::tie(exit_code, signal, timed_out, nanos); }
};

// A first frame, followed by a Control. The guest hands the connection to that process's session.
struct ReachProcess {
  static constexpr uint32_t kType = 214;
  int64_t pid = 0;
  std::string tag;  // If `pid` is 0. The latest process that has it.
  auto Fields() { return std::tie(pid, tag); }
};

// kListen is answered as StartProcess is, and the others by Done: input, once the process's pipe has taken all of it.
struct Control {
  static constexpr uint32_t kType = 215;
  enum class Action : int64_t { kListen, kInput, kCloseInput, kSignal, kResize };
  Action action = Action::kListen;
  std::string input;
  int64_t signal = 0;
  int64_t columns = 0;
  int64_t rows = 0;
  auto Fields() { return std::tie(action, input, signal, columns, rows); }
};

// A first frame. The guest answers by a Started and the StartProcess of each, then Done.
struct ListProcesses {
  static constexpr uint32_t kType = 216;
  auto Fields() { return std::tie(); }
};

// Files.

// A first frame, with no reply. Any of the requests below may follow, one after another.
struct OpenSession {
  static constexpr uint32_t kType = 220;
  auto Fields() { return std::tie(); }
};

struct Piece {
  static constexpr uint32_t kType = 221;
  std::string bytes;
  auto Fields() { return std::tie(bytes); }
};

struct FileFacts {
  static constexpr uint32_t kType = 222;
  std::string path;
  int64_t mode = 0;  // With the type. As the next two, it is that of a link's target, if there is one.
  int64_t size = 0;
  int64_t mtime_nanos = 0;
  std::string link_target;
  auto Fields() { return std::tie(path, mode, size, mtime_nanos, link_target); }
};

struct UseFile {
  static constexpr uint32_t kType = 223;
  enum class Action : int64_t {
    kRead,        // Answered by Pieces and Done. A file of more than `bound` bytes fails with EFBIG.
    kWrite,       // Followed by Pieces and Done. Answered by FileFacts. A Failure ends the session.
    kStat,        // Answered by FileFacts.
    kList,        // Answered by FileFacts for each entry down to depth `bound`, and Done.
    kMakeFolder,  // Answered by FileFacts.
    kMove,        // Answered by FileFacts.
    kRemove,      // Answered by Done.
    kWatch,       // Answered by Done, then by Noticed until the node hangs up. Folders below count if `bound` is not 0.
  };
  Action action = Action::kRead;
  std::string path;
  int64_t bound = 0;
  std::string destination;
  auto Fields() { return std::tie(action, path, bound, destination); }
};

struct Noticed {
  static constexpr uint32_t kType = 224;
  enum class Kind : int64_t { kCreated = 1, kWritten, kRemoved, kRenamed, kModeChanged };  // As in proto::FileEvent.
  Kind kind = Kind::kCreated;
  std::string name;
  auto Fields() { return std::tie(kind, name); }
};

// Stateless calls. Before a RunStage, ChangeFiles give the call its files, and Pieces its standard input.

// Starts Python on a script that does not exist yet. Answered by Done once it waits for the code.
struct WarmUp {
  static constexpr uint32_t kType = 230;
  std::vector<std::string> argv;  // The last word is the script's path.
  auto Fields() { return std::tie(argv); }
};

// Answered by Printed, up to kMaxStageOutputBytes of each stream, and Ended.
struct RunStage {
  static constexpr uint32_t kType = 231;
  std::vector<std::string> argv;
  std::string script;  // If not empty, the path at which `code` is written first.
  std::string code;
  bool reads_input = false;
  int64_t timeout_millis = 0;
  auto Fields() { return std::tie(argv, script, code, reads_input, timeout_millis); }
};

}  // namespace baton::guest::session
