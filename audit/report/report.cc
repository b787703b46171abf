#include "audit/report/report.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "absl/memory/memory.h"
#include "audit/report/html_page.h"
#include "audit/report/json_report.h"
#include "audit/report/overview.h"
#include "audit/report/terminal_report.h"
#include "audit/report/wording.h"
#include "base/files.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton::audit {
namespace {

void Print(std::string_view text, std::FILE* stream = stdout) { std::fwrite(text.data(), 1, text.size(), stream); }

// Leaves no file behind, and an earlier report as it is.
absl::Status CheckWritable(const fs::path& path) {
  if (path.has_parent_path()) RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  if (UniqueFd(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)).valid()) {
    ::unlink(path.c_str());
    return absl::OkStatus();
  }
  if (errno != EEXIST || ::access(path.c_str(), W_OK) != 0) return ErrnoError("cannot write " + path.string());
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? BadInput(path.string(), " is a folder; name a file") : absl::OkStatus();
}

// Not by a rename, since the user may name a pipe or a device.
absl::Status WriteInPlace(const std::string& path, std::string_view bytes) {
  const UniqueFd fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!fd.valid()) return ErrnoError("cannot write " + path);
  return WithContext(WriteAll(fd.get(), bytes), path);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Report>> Report::Start(ReportOptions options) {
  if (!(options.threshold >= 0 && options.threshold <= 1)) {
    return BadInput("--threshold must be from 0 to 1, not ", options.threshold);
  }
  ASSIGN_OR_RETURN(Gate gate, Gate::Parse(options.fail_on));
  std::optional<Labels> labels;
  if (!options.labels_file.empty()) {
    ASSIGN_OR_RETURN(labels, Labels::Read(options.labels_file));
  }
  if (!options.html_file.empty()) {
    if (const absl::Status status = CheckWritable(options.html_file); !status.ok()) {
      return BadInput("--html: ", status.message());
    }
  }
  return absl::WrapUnique(new Report(std::move(options), std::move(gate), std::move(labels)));
}

Report::Report(ReportOptions options, Gate gate, std::optional<Labels> labels)
    : options_(std::move(options)), gate_(std::move(gate)), labels_(std::move(labels)) {}

void Report::Add(const Trajectory& trajectory, const Assessment& assessment) {
  const Outcome outcome(trajectory, assessment, options_.threshold);
  if (options_.json) Print(JsonResult(outcome, /*first=*/tally_.total().trajectories == 0));
  tally_.Add(outcome);
  if (outcome.flagged()) examples_.Offer(outcome);
  if (labels_) labels_->Match(outcome);
}

void Report::AddError(const std::string& file, const std::string& message) {
  const FileNote error{file, message};
  Print(absl::StrCat("baton: ", OneLine(error.Sentence(), 2000), "\n"), stderr);
  tally_.AddError(error);
}

void Report::AddSkipped(const std::string& file, const std::string& reason) { tally_.AddSkipped({file, reason}); }

absl::StatusOr<int> Report::Finish() {
  const Overview overview{.title = options_.title,
                          .threshold = options_.threshold,
                          .tally = tally_,
                          .kinds = tally_.RankKinds(),
                          .tasks = tally_.RankTasks(),
                          .onset_step = tally_.OnsetStep(),
                          .examples = examples_.Ranked(),
                          .labels = labels_ ? std::optional(labels_->Compare()) : std::nullopt,
                          .failures = gate_.Failures(tally_)};
  absl::Status page_status;
  if (!options_.html_file.empty()) page_status = WriteInPlace(options_.html_file, HtmlPage(overview));
  Print(options_.json ? JsonEnding(overview) : TerminalReport(overview, page_status.ok() ? options_.html_file : ""));
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) return absl::DataLossError("cannot write standard output");
  RETURN_IF_ERROR(page_status);

  for (const std::string& failure : overview.failures) Print(absl::StrCat("baton: ", failure, "\n"), stderr);
  if (!overview.failures.empty()) return kExitFailure;
  if (tally_.total().trajectories == 0) {
    Print(absl::StrCat("baton: found no trajectory in ", OneLine(options_.title), "\n"), stderr);
    return kExitBadInput;
  }
  return tally_.errors().empty() ? 0 : kExitBadInput;
}

}  // namespace baton::audit
