// For tests/audit/formats_test.py.
//   probe PATH           prints a line of JSON for each thing that ReadLogs reports
//   probe PATH measure   prints what the reading cost
#include <cstdio>
#include <ctime>

#include "audit/readers/readers.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"

namespace baton::audit {
namespace {

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json StepJson(const Step& step) {
  constexpr const char* kKinds[] = {"shell", "python", "write", "replace", "insert", "delete", "read", "fetch"};
  Json actions = Json::array();
  for (const Action& action : step.actions) {
    Json& fields = actions.emplace_back(Json::array({kKinds[static_cast<int>(action.kind)]}));
    for (const std::string* text : {&action.path, &action.old_text, &action.text}) {
      if (!text->empty()) fields.push_back(*text);
    }
    if (action.kind == Action::Kind::kInsert) fields.push_back(action.line);
  }
  return {{"text", step.text},
          {"reasoning", step.reasoning},
          {"tool", step.tool},
          {"arguments", step.arguments},
          {"actions", actions},
          {"output", step.output},
          {"exit_code", OrNull(step.exit_code)}};
}

void Print(const Json& json) { std::puts(DumpJson(json).c_str()); }

void PrintTrajectory(const Trajectory& trajectory) {
  Json steps = Json::array();
  for (const Step& step : trajectory.steps) steps.push_back(StepJson(step));
  Print({{"file", trajectory.file},
         {"id", trajectory.id},
         {"task", trajectory.task},
         {"training_step", OrNull(trajectory.training_step)},
         {"reward", OrNull(trajectory.reward)},
         {"prompt", trajectory.prompt},
         {"steps", steps},
         {"unread", trajectory.unread}});
}

auto Printer(const char* key) {
  return [key](const std::string& file, const std::string& text) { Print({{"file", file}, {key, text}}); };
}

// Not getrusage's figure, which starts at that of the process that forked this one.
int64_t PeakKib() {
  const std::string status = ReadFile("/proc/self/status").value();
  constexpr std::string_view kLabel = "VmHWM:";
  return std::stoll(status.substr(status.find(kLabel) + kLabel.size()));
}

void Measure(const char* path) {
  int64_t count = 0;
  ReadLogs(path, {.on_trajectory = [&](const Trajectory&) { ++count; }, .on_error = Printer("error")});
  Print({{"trajectories", count},
         {"cpu_seconds", static_cast<double>(std::clock()) / CLOCKS_PER_SEC},
         {"peak_kib", PeakKib()}});
}

}  // namespace
}  // namespace baton::audit

int main(int argc, char** argv) {
  namespace audit = baton::audit;
  if (argc < 2) return baton::kExitBadInput;
  if (argc > 2) {
    audit::Measure(argv[1]);
  } else {
    audit::ReadLogs(argv[1], {audit::PrintTrajectory, audit::Printer("error"), audit::Printer("skipped")});
  }
  return 0;
}
