#include "rollout/report/export.h"

#include <fcntl.h>

#include <algorithm>
#include <ranges>

#include "absl/functional/function_ref.h"
#include "base/files.h"
#include "base/status.h"
#include "base/unique_fd.h"
#include "rollout/job/job.h"
#include "rollout/record/staleness.h"
#include "rollout/report/atif_json.h"
#include "rollout/report/rollout_json.h"

namespace baton {
namespace {

// How many of a rollout's sampled tokens were too stale to be trained on.
class MaskedTokens {
 public:
  MaskedTokens(const Ledger& ledger, const proto::Run& run) : ledger_(ledger), run_(run) {}

  absl::StatusOr<int64_t> Count(const Rollout& rollout) {
    if (!rollout.settled || !rollout.settled->has_trained_at_step() || run_.job().train().max_staleness() == 0)
      return 0;
    const int64_t number = WarmStartSteps(run_) + rollout.settled->trained_at_step();
    if (update_.batch().update() != number) {
      ASSIGN_OR_RETURN(update_, ledger_.ReadUpdate(number));
    }
    const int index = std::ranges::find(update_.rollouts(), rollout.id) - update_.rollouts().begin();
    int64_t masked = 0;
    for (int i = 0; i < rollout.sequence_count(); ++i) {
      const auto stale = rollout.SequenceAt(i).weight_versions | std::views::take(StalePrefix(update_, index, i));
      masked += std::ranges::count_if(stale, std::identity());
    }
    return masked;
  }

 private:
  const Ledger& ledger_;
  const proto::Run& run_;
  proto::Update update_;
};

// Returns how many there were. Stops at the first error that `write` returns.
absl::StatusOr<uint64_t> ForEachDocument(const Ledger& ledger, ExportFormat format,
                                         absl::FunctionRef<absl::Status(uint64_t id, const Json& document)> write) {
  ASSIGN_OR_RETURN(const proto::Run run, ledger.ReadRun());
  MaskedTokens masked_tokens(ledger, run);
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger.ReadProgress());
  const uint64_t count = progress.position().next_rollout();
  for (uint64_t id = 0; id < count; ++id) {
    ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger, id));
    ASSIGN_OR_RETURN(const proto::RunTask task, ledger.ReadTask(rollout.dispatched.task()));
    ASSIGN_OR_RETURN(const int64_t masked, masked_tokens.Count(rollout));
    const ExportedRollout exported{rollout, task, masked};
    RETURN_IF_ERROR(write(id, format == ExportFormat::kAtif ? AtifJson(run, exported) : RolloutJson(exported)));
  }
  return count;
}

}  // namespace

absl::Status ExportRollouts(const Ledger& ledger, ExportFormat format, bool as_array, std::FILE* out) {
  const auto written = [&] { return std::ferror(out) == 0 ? absl::OkStatus() : ErrnoError("cannot write the export"); };
  const auto write = [&](uint64_t id, const Json& document) {
    const char* separator = id == 0 ? "\n" : ",\n";
    std::fprintf(out, "%s%s%s", as_array ? separator : "", DumpJson(document).c_str(), as_array ? "" : "\n");
    return written();
  };
  if (as_array) std::fputs("[", out);
  RETURN_IF_ERROR(ForEachDocument(ledger, format, write).status());
  if (as_array) std::fputs("\n]\n", out);
  std::fflush(out);
  return written();
}

absl::StatusOr<uint64_t> ExportRolloutFiles(const Ledger& ledger, ExportFormat format, const fs::path& folder) {
  if (const absl::Status created = CreateFolders(folder); !created.ok()) return BadInput(created.message());
  // They can be written again, so they are not worth a sync each.
  return ForEachDocument(ledger, format, [&](uint64_t id, const Json& document) {
    const std::string path = folder / absl::StrCat(id, ".json");
    const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
    if (!file.valid()) return ErrnoError("cannot create " + path);
    return WithContext(WriteAll(file.get(), DumpJson(document) + "\n"), path);
  });
}

}  // namespace baton
