#include "tools/viewer/rollout_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/clock.h"
#include "base/status.h"
#include "rollout/episode/tools.h"
#include "rollout/job/job.h"
#include "rollout/record/statistics.h"
#include "tools/viewer/rollout_index.h"

namespace baton::viewer {
namespace {

absl::Status CheckWord(std::string_view field, std::string_view word, const std::vector<std::string>& words) {
  if (word.empty() || absl::c_linear_search(words, word)) return absl::OkStatus();
  return BadInput(field, " must be one of ", absl::StrJoin(words, ", "));
}

absl::Status CheckQuery(const RolloutQuery& query) {
  std::vector<std::string> endings;
  for (int i = 0; i <= proto::EndReason_MAX; ++i) endings.push_back(EndReasonName(proto::EndReason(i)));
  RETURN_IF_ERROR(CheckWord("end", query.end_reason, endings));
  RETURN_IF_ERROR(CheckWord("split", query.split, {"train", "held_out"}));
  RETURN_IF_ERROR(CheckWord("reward", query.reward, {"passed", "partial", "failed", "none"}));
  return CheckWord("sort", query.sort, {"newest", "oldest", "best", "worst", "longest", "slowest", "suspect"});
}

// A few words around `at`, in whole characters.
std::string Excerpt(std::string_view text, size_t at) {
  constexpr size_t kBytesBefore = 30;
  constexpr size_t kBytes = 200;
  const auto whole = [&](size_t position) {
    while (position > 0 && position < text.size() && (text[position] & 0xc0) == 0x80) --position;
    return std::min(position, text.size());
  };
  const size_t start = whole(at - std::min(at, kBytesBefore));
  return absl::StrCat(start > 0 ? "…" : "", text.substr(start, whole(start + kBytes) - start));
}

std::string CommandText(const proto::Call& call) {
  std::optional<std::string> command = ShellCommandOf(call);
  return command ? *std::move(command) : absl::StrCat(call.name(), " ", call.arguments_json());
}

// A harness's reply with no call has one for what the harness did next. Any command in it is in the reply's text too.
bool IsStandIn(const proto::Reply& reply) { return reply.has_harness() && reply.harness().calls() == 0; }

// Looks for a text, whatever the case of its ASCII letters.
class TextFinder {
 public:
  TextFinder(const Snapshot& snapshot, std::string_view wanted)
      : snapshot_(snapshot), wanted_(absl::AsciiStrToLower(wanted)) {}

  // Where the rollout has it first, as {place, turn, excerpt}, or null.
  Json Find(const Rollout& rollout) {
    int number = 0;
    for (const Turn& turn : rollout.turns) {
      if (In(turn.reply.text(), "reply", number) || In(turn.reply.reasoning(), "reasoning", number)) return found_;
      for (int i = 0; i < turn.reply.calls_size(); ++i) {
        if (!IsStandIn(turn.reply) && In(CommandText(turn.reply.calls(i)), "command", number + i)) return found_;
        if (i < std::ssize(turn.results) && In(turn.results[i], number + i)) return found_;
      }
      number += std::max(1, turn.reply.calls_size());
    }
    for (const proto::HarnessStep& step : rollout.harness_steps) {
      if (In(step.result().output(), "harness")) return found_;
    }
    if (rollout.verdict && (In(rollout.verdict->verifier().output(), "verifier") ||
                            In(rollout.verdict->note(), "note") || In(rollout.verdict->review().evidence(), "audit"))) {
      return found_;
    }
    const auto [in_task, is_new] = by_task_.try_emplace(rollout.dispatched.task());
    if (is_new) {
      const proto::RunTask task = snapshot_.ledger->ReadTask(rollout.dispatched.task()).value_or(proto::RunTask());
      if (In(task.task().id(), "task") || In(task.task().prompt(), "prompt")) in_task->second = found_;
    }
    return in_task->second;
  }

 private:
  bool In(const proto::ExecResult& result, int turn) {
    return In(result.output(), "output", turn) ||
           absl::c_any_of(result.changes(), [&](const proto::FileChange& change) {
             return In(change.path(), "path", turn) || In(change.content(), "file", turn);
           });
  }

  bool In(std::string_view text, const char* place, std::optional<int> turn = std::nullopt) {
    lowered_.assign(text);
    absl::AsciiStrToLower(&lowered_);
    const size_t at = lowered_.find(wanted_);
    if (at == std::string::npos) return false;
    found_ = {{"place", place}, {"turn", turn ? Json(*turn) : Json()}, {"excerpt", Excerpt(text, at)}};
    return true;
  }

  const Snapshot& snapshot_;
  const std::string wanted_;
  std::string lowered_;
  Json found_;
  std::map<int64_t, Json> by_task_;
};

const char* RewardWord(std::optional<double> reward) {
  return !reward ? "none" : *reward >= kPassingReward ? "passed" : *reward > 0 ? "partial" : "failed";
}

bool Admits(const Snapshot& snapshot, const RolloutQuery& query, const IndexRow& row) {
  const bool by_audit = query.audit == "flagged" ? !row.audit_kinds.empty()
                        : query.audit == "clean"
                            ? row.audit_score && row.audit_kinds.empty()
                            : query.audit.empty() || absl::c_linear_search(row.audit_kinds, query.audit);
  return by_audit && (!query.step || row.step == *query.step) &&
         (query.split.empty() || row.held_out == (query.split == "held_out")) &&
         (query.reward.empty() || query.reward == RewardWord(row.reward)) &&
         (query.end_reason.empty() || query.end_reason == EndReasonName(row.end_reason)) &&
         (query.task.empty() || query.task == snapshot.index->TaskId(snapshot, row.task));
}

// The ids among which a step's rollouts lie, so that finding them need not read the others.
std::pair<uint64_t, uint64_t> RangeOfStep(const Snapshot& snapshot, int64_t step, uint64_t count) {
  const auto first_started_after = [&](int64_t steps) {
    const auto ids = std::views::iota(int64_t{0}, static_cast<int64_t>(count));
    return static_cast<uint64_t>(
        std::ranges::partition_point(ids,
                                     [&](int64_t id) {
                                       const absl::StatusOr<Rollout> rollout = ReadRollout(*snapshot.ledger, id);
                                       return rollout.ok() && rollout->dispatched.step() < steps;
                                     }) -
        ids.begin());
  };
  uint64_t first = step <= 1 ? 0 : first_started_after(step - 1);
  const absl::StatusOr<proto::Update> update = snapshot.ledger->ReadUpdate(WarmStartSteps(snapshot.run()) + step);
  if (update.ok() && !update->rollouts().empty()) first = std::min(first, std::ranges::min(update->rollouts()));
  return {first, std::max(first, first_started_after(step + 1))};
}

// The lowest comes first.
double SortKey(const std::string& sort, const IndexRow& row) {
  if (sort == "best") return row.reward ? -*row.reward : INFINITY;
  if (sort == "worst") return row.reward.value_or(INFINITY);
  if (sort == "longest") return -row.sampled_tokens;
  return sort == "slowest" ? -row.seconds : -row.audit_score.value_or(-1);
}

bool SortsByRow(const RolloutQuery& query) {
  return !query.sort.empty() && query.sort != "newest" && query.sort != "oldest";
}

std::vector<uint64_t> Candidates(const Snapshot& snapshot, const RolloutQuery& query, uint64_t count) {
  const auto [first, end] = query.step ? RangeOfStep(snapshot, *query.step, count) : std::pair(uint64_t{0}, count);
  std::vector<uint64_t> ids(end - first);
  std::iota(ids.begin(), ids.end(), first);
  if (query.sort != "oldest") std::ranges::reverse(ids);
  if (!SortsByRow(query)) return ids;
  std::vector<double> keys(count);
  if (query.step) {
    for (const uint64_t id : ids) keys[id] = SortKey(query.sort, snapshot.index->Row(snapshot, id));
  } else {
    snapshot.index->ForEachKnown([&](uint64_t id, const IndexRow& row) {
      if (id < count) keys[id] = SortKey(query.sort, row);
    });
  }
  std::ranges::stable_sort(ids, {}, [&](uint64_t id) { return keys[id]; });
  return ids;
}

// The audit's evidence, or why there is no reward, or else what the agent did first.
std::string Preview(const Rollout& rollout) {
  if (rollout.verdict && rollout.verdict->review().flagged()) return rollout.verdict->review().evidence();
  if (rollout.verdict && !rollout.verdict->note().empty()) return rollout.verdict->note();
  if (rollout.turns.empty()) return "";
  const proto::Reply& reply = rollout.turns.front().reply;
  return reply.calls().empty() || IsStandIn(reply) ? reply.text() : CommandText(reply.calls(0));
}

Json ListedJson(const Snapshot& snapshot, const Rollout& rollout, const IndexRow& row, Json match) {
  return {{"id", rollout.id},
          {"task", snapshot.index->TaskId(snapshot, row.task)},
          {"step", row.step},
          {"held_out", row.held_out},
          {"reward", row.reward ? Json(*row.reward) : Json()},
          {"end_reason", EndReasonName(row.end_reason)},
          {"turns", rollout.turns.size()},
          {"tokens", row.sampled_tokens},
          {"seconds", row.seconds},
          {"audit_kinds", row.audit_kinds},
          {"preview", Excerpt(Preview(rollout), 0)},
          {"match", std::move(match)}};
}

}  // namespace

absl::StatusOr<Json> FindRollouts(const Snapshot& snapshot, const RolloutQuery& query, absl::Time deadline) {
  RETURN_IF_ERROR(CheckQuery(query));
  const uint64_t count = std::min<uint64_t>(query.until.value_or(INT64_MAX), snapshot.rollouts());
  Json page = {{"rollouts", Json::array()}, {"cursor", query.cursor}, {"until", count}, {"done", false}};
  if (SortsByRow(query) && !query.step) {
    if (const uint64_t known = snapshot.index->Fill(snapshot, deadline); known < count) {
      page["progress"] = static_cast<double>(known) / static_cast<double>(count);
      return page;
    }
  }
  const std::vector<uint64_t> ids = Candidates(snapshot, query, count);
  TextFinder finder(snapshot, query.text);
  // A search by text alone reads each rollout once, and not for the index as well.
  const bool filters =
      query.step || !(query.task + query.split + query.reward + query.end_reason + query.audit).empty();
  Json& listed = page["rollouts"];
  auto next = static_cast<size_t>(query.cursor);
  while (next < ids.size() && std::ssize(listed) < query.limit &&
         (next == static_cast<size_t>(query.cursor) || MonotonicNow() < deadline)) {
    const uint64_t id = ids[next++];
    if (filters && !Admits(snapshot, query, snapshot.index->Row(snapshot, id))) continue;
    const absl::StatusOr<Rollout> rollout = ReadRollout(*snapshot.ledger, id);
    if (!rollout.ok()) {
      listed.push_back({{"id", id}, {"error", rollout.status().message()}});
      continue;
    }
    Json match = query.text.empty() ? Json() : finder.Find(*rollout);
    if (!query.text.empty() && match.is_null()) continue;
    listed.push_back(ListedJson(snapshot, *rollout, snapshot.index->Row(snapshot, id), std::move(match)));
  }
  page["cursor"] = next;
  page["done"] = next >= ids.size();
  page["progress"] = next >= ids.size() ? 1 : static_cast<double>(next) / static_cast<double>(ids.size());
  return page;
}

}  // namespace baton::viewer
