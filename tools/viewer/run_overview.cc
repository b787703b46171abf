#include "tools/viewer/run_overview.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "rollout/job/job.h"

namespace baton::viewer {

Json RunJson(const Snapshot& snapshot) {
  const RunHistory& history = snapshot.history;
  const proto::Job& job = snapshot.run().job();
  Json json = StatusJson(history.summary);
  json.erase("evaluations");
  json["commit"] = snapshot.commit;
  json["generation"] = snapshot.generation;
  json["model_path"] = job.model().path();
  json["agent"] = job.agent().kind();
  json["audit_action"] = job.audit().action();
  json["warm_start_steps"] = WarmStartSteps(snapshot.run());
  const proto::EvaluationPosition& evaluation = history.summary.progress.position().evaluation();
  json["evaluation_so_far"] = {{"scored", evaluation.scored_rollouts()}, {"reward_sum", evaluation.reward_sum()}};
  json["rows"] = {
      {"warm_start", history.warm_start.size()}, {"train", history.steps.size()}, {"eval", history.evaluations.size()}};
  return json;
}

std::string CurvesText(const Curves& curves, size_t first) {
  first = std::min(first, curves.size());
  std::string text =
      absl::StrCat(R"({"steps":[)", absl::StrJoin(std::span(curves.steps).subspan(first), ","), R"(],"times":[)",
                   absl::StrJoin(std::span(curves.unix_millis).subspan(first), ","), R"(],"metrics":{)");
  const auto add_value = [](std::string* out, double value) {
    std::isfinite(value) ? absl::StrAppend(out, value) : absl::StrAppend(out, "null");
  };
  const char* separator = "";
  for (const auto& [name, values] : curves.metrics) {
    absl::StrAppend(&text, std::exchange(separator, ","), DumpJson(name), ":[",
                    absl::StrJoin(std::span(values).subspan(first), ",", add_value), "]");
  }
  return text + "}}";
}

Json TimelineJson(const Timeline& timeline) {
  Json json = {{"sessions", Json::array()}, {"workers", Json::array()}, {"events", Json::array()}};
  for (const Timeline::Session& session : timeline.sessions) {
    json["sessions"].push_back({{"start", session.start}, {"end", session.end}, {"outcome", session.outcome}});
  }
  for (const Timeline::Lease& lease : timeline.leases) {
    json["workers"].push_back({{"start", lease.start},
                               {"end", lease.end},
                               {"roles", RolesOf(lease.worker)},
                               {"host", lease.worker.host()},
                               {"pid", lease.worker.pid()}});
  }
  for (const Timeline::Event& event : timeline.events) {
    json["events"].push_back({{"time", event.time}, {"kind", event.kind}, {"text", event.text}});
  }
  return json;
}

}  // namespace baton::viewer
