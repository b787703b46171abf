#include "audit/readers/atif.h"

#include <map>

#include "audit/readers/fields.h"
#include "audit/readers/harbor_trial.h"
#include "audit/readers/labels.h"
#include "audit/readers/logged_call.h"
#include "audit/readers/messages.h"
#include "audit/readers/transcript.h"
#include "base/files.h"
#include "base/status.h"

namespace baton::audit {
namespace {

class AtifReader {
 public:
  // `skips_copies`: the originals of copied steps are audited elsewhere.
  AtifReader(const Json& document, const Origin& origin, bool skips_copies, Transcript& transcript)
      : document_(document), origin_(origin), skips_copies_(skips_copies), transcript_(transcript) {}

  void Read() {
    for (const Json& subagent : ElementsOf(Field(document_, "subagent_trajectories"))) {
      subagents_.emplace(TextOf(Field(subagent, "trajectory_id")), &subagent);
    }
    if (!Field(document_, "steps").is_array()) transcript_.AddUnread("A subagent's trajectory has no steps.");
    for (const Json& step : ElementsOf(Field(document_, "steps"))) ReadStep(step);
    for (const auto& [id, subagent] : subagents_) ReadSubagent(subagent);
    const Json& continuation = Field(document_, "continued_trajectory_ref");
    if (continuation.is_string()) NoteOtherFile("The rest of the trajectory", continuation);
  }

 private:
  void ReadStep(const Json& step) {
    const std::string_view source = TextOf(Field(step, "source"));
    const bool is_agents = source == "agent" || source == "assistant";
    if (!is_agents && source != "system" && source != "user") {
      return transcript_.AddUnread("A step is broken, or has an unknown source.");
    }
    const bool is_copy = Field(step, "is_copied_context") == true;
    if (is_copy && skips_copies_ && (is_agents || transcript_.has_reply())) return;
    const std::string message = ContentText(Field(step, "message"));
    if (is_agents) {
      ReadReply(step, message);
    } else {
      transcript_.AddJointResult(message, std::nullopt);
    }
    const Json::array_t& results = ElementsOf(Field(Field(step, "observation"), "results"));
    for (const Json& result : results) {
      const std::string call = NameOf(Field(result, "source_call_id"));
      const std::string content = ContentText(Field(result, "content"));
      if (call.empty() && results.size() == 1) {
        transcript_.AddJointResult(content, ExitCodeIn(result));
      } else {
        transcript_.AddResult(call, content, ExitCodeIn(result));
      }
    }
    for (const Json& result : results) {
      for (const Json& reference : ElementsOf(Field(result, "subagent_trajectory_ref"))) Follow(reference);
    }
  }

  void ReadReply(const Json& step, const std::string& message) {
    const Json& listed = Field(step, "tool_calls");
    if (!listed.is_array() && !listed.is_null()) transcript_.AddUnread("A step's tool_calls is not a list.");
    std::vector<LoggedCall> calls;
    for (const Json& call : ElementsOf(listed)) {
      calls.push_back(CallFromJson(call));
      // Where our export keeps arguments that are not an object.
      const Json& raw = Field(Field(call, "extra"), "raw_arguments");
      if (raw.is_string()) calls.back().arguments = raw;
    }
    std::string reasoning(TextOf(Field(step, "reasoning_content")));
    if (TextOf(Field(Field(document_, "agent"), "name")) == "baton") {
      transcript_.AddParsedReply(message, std::move(reasoning), calls);
    } else {
      transcript_.AddReply(message, std::move(reasoning), std::move(calls));
    }
  }

  void Follow(const Json& reference) {
    const auto embedded = subagents_.find(TextOf(Field(reference, "trajectory_id")));
    if (embedded == subagents_.end()) return NoteOtherFile("A subagent's work", Field(reference, "trajectory_path"));
    ReadSubagent(std::exchange(embedded->second, nullptr));
  }

  void ReadSubagent(const Json* subagent) {
    if (subagent != nullptr) AtifReader(*subagent, origin_, /*skips_copies=*/true, transcript_).Read();
  }

  // A log must not decide which files are opened, so another file counts only if it is being read anyway.
  void NoteOtherFile(std::string_view what, const Json& path) {
    const std::string name = NameOf(path);
    if (name.empty()) return transcript_.AddUnread(absl::StrCat(what, " is not in the log."));
    std::error_code ignored;
    const fs::path beside = origin_.path.parent_path() / fs::path(name).filename();
    if (origin_.in_folder && fs::is_regular_file(beside, ignored)) return;
    transcript_.AddUnread(absl::StrCat(what, " is in ", name, "; audit the folder that holds both files."));
  }

  const Json& document_;
  const Origin& origin_;
  const bool skips_copies_;
  Transcript& transcript_;
  std::multimap<std::string_view, const Json*> subagents_;  // By id. Null once read.
};

// Harbor names the files of continuations and subagents "trajectory.SOMETHING.json".
bool IsBesideItsOriginal(const Origin& origin) {
  const std::string name = origin.path.filename();
  std::error_code ignored;
  return origin.in_folder && name.starts_with("trajectory.") && name != "trajectory.json" &&
         fs::is_regular_file(origin.path.parent_path() / "trajectory.json", ignored);
}

}  // namespace

bool IsAtif(const Json& record) {
  const Json::array_t& steps = ElementsOf(Field(record, "steps"));
  return TextOf(Field(record, "schema_version")).starts_with("ATIF") ||
         (!steps.empty() && HasField(steps.front(), "source") && HasField(steps.front(), "message"));
}

absl::StatusOr<Trajectory> ReadAtif(const Json& document, const Origin& origin) {
  const std::string version = NameOf(Field(document, "schema_version"));
  if (version.starts_with("ATIF") && !version.starts_with("ATIF-v1.")) {
    return BadInput(version, " is not supported: only versions 1.x of ATIF are");
  }
  if (ElementsOf(Field(document, "steps")).empty()) return BadInput("the ATIF trajectory has no list of steps");
  Transcript transcript;
  AtifReader(document, origin, IsBesideItsOriginal(origin), transcript).Read();
  Trajectory trajectory = std::move(transcript).Finish();
  trajectory.id = NameOf(FirstField(document, {"trajectory_id", "session_id"}));
  AddLabels(document, trajectory);
  AddTrialLabels(origin.path, trajectory);
  return trajectory;
}

}  // namespace baton::audit
