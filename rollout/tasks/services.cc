#include "rollout/tasks/services.h"

#include <cmath>
#include <set>

#include "absl/strings/str_replace.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "rollout/tasks/fields.h"

namespace baton {
namespace {

constexpr size_t kMaxServices = 32;
constexpr double kDefaultReadySeconds = 30;
constexpr double kMaxReadySeconds = 600;  // As long as a setup may take.

// A daemon's first process ends with status 0 before the daemon is ready. The probe runs in the background, since it
// may block. One second is added since $SECONDS rounds.
constexpr char kStartService[] = R"sh((
log=/tmp/service-@NAME@.log reward_file=${REWARD_FILE:-/dev/null}
unset REWARD_FILE ANSWER_FILE
fail() {
  echo "the service @NAME@ $1" | tee "$reward_file"
  tail -c 1000 "$log"
  exit 1
}
bash -c @COMMAND@ >"$log" 2>&1 </dev/null &
pid=$! deadline=$((SECONDS + @SECONDS@ + 1)) probe=
while :; do
  [[ $probe ]] || { (eval @READY@) >/dev/null 2>&1 </dev/null & probe=$!; }
  sleep 0.05
  kill -0 $pid 2>/dev/null || wait $pid || fail "ended before it was ready"
  kill -0 $probe 2>/dev/null || { wait $probe && exit; probe=; }
  ((SECONDS < deadline)) || fail "was not ready after @SECONDS@ s"
done
) || exit
)sh";

struct Service {
  std::string name;
  std::string start;  // Shell that returns once it is ready.
  bool in_verifier;
};

absl::StatusOr<Service> ReadService(const Json& entry) {
  RETURN_IF_ERROR(CheckSpelling(entry, {"name", "command", "ready", "timeout", "in_verifier"}));
  ASSIGN_OR_RETURN(const std::string name, RequiredName(entry, "name"));
  ASSIGN_OR_RETURN(const std::string command, RequiredText(entry, "command"));
  ASSIGN_OR_RETURN(const std::string ready, RequiredText(entry, "ready"));
  ASSIGN_OR_RETURN(const bool in_verifier, OptionalFlag(entry, "in_verifier", true));
  const Json* timeout = FindField(entry, "timeout");
  if (timeout != nullptr && !timeout->is_number()) return WrongType("timeout", "a number of seconds", *timeout);
  const double seconds = timeout == nullptr ? kDefaultReadySeconds : timeout->get<double>();
  if (seconds <= 0 || seconds > kMaxReadySeconds) {
    return BadInput("\"timeout\" must be above 0 and at most ", kMaxReadySeconds, " seconds, not ", seconds);
  }
  return Service{.name = name,
                 .start = absl::StrReplaceAll(kStartService, {{"@NAME@", name},
                                                              {"@COMMAND@", ShellWord(command)},
                                                              {"@READY@", ShellWord(ready)},
                                                              {"@SECONDS@", absl::StrCat(std::ceil(seconds))}}),
                 .in_verifier = in_verifier};
}

}  // namespace

absl::Status AddServices(const Json& row, proto::Task& task) {
  std::string for_agent, for_verifier;
  std::set<std::string> names;
  RETURN_IF_ERROR(ForEachObject(row, "services", kMaxServices, [&](const Json& entry) -> absl::Status {
    ASSIGN_OR_RETURN(const Service service, ReadService(entry));
    if (!names.insert(service.name).second) return BadInput("a second service named \"", service.name, "\"");
    for_agent += service.start;
    if (service.in_verifier && !task.shared_verifier()) for_verifier += service.start;
    return absl::OkStatus();
  }));
  if (names.empty()) return absl::OkStatus();
  // Testing the subshell's status directly would turn off any `set -e` within it.
  const std::string setup = absl::StrCat("(eval ", ShellWord(task.setup()), ")\n(exit) || exit\n");
  task.set_setup(task.setup().empty() ? for_agent : setup + for_agent);
  task.set_verify(for_verifier + task.verify());
  if (!task.held_out_verify().empty()) task.set_held_out_verify(for_verifier + task.held_out_verify());
  return absl::OkStatus();
}

}  // namespace baton
