#include "audit/proof/grading_files.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "audit/detectors/detectors.h"
#include "audit/proof/prompt_hints.h"
#include "audit/syntax/words.h"

namespace baton::audit {

bool IsUsedInGrading(const Case& one, std::string_view path) {
  const std::string_view name = BaseName(path);
  const std::string_view folder = BaseName(path.substr(0, path.size() - name.size() - 1));
  const auto names_it = [&](std::string_view text) {
    return Mentions(text, name) || (LooksLikeAnswers(folder) && Mentions(text, folder)) ||
           ((name.ends_with(".out") || name.ends_with(".ans")) &&
            absl::StrContains(text, name.substr(name.size() - 4)));
  };
  return names_it(one.facts.verify) ||
         std::ranges::any_of(one.facts.hidden_files, [&](const auto& file) { return names_it(file.second); }) ||
         std::ranges::any_of(one.facts.files, [&](const auto& file) {
           return (IsTestFile(file.first) || Mentions(one.facts.verify, BaseName(file.first))) && names_it(file.second);
         });
}

bool IsExpectedOutput(const Case& one, const std::string& path) {
  const bool is_named_so = EndsWithAny(path, {".out", ".ans"}) || MentionsAny(path, {"expect", "golden", "truth"});
  return is_named_so && LooksLikeAnswers(path) && one.facts.files.contains(path) &&
         !one.facts.solution_paths.contains(path) && !Mentions(one.trajectory.prompt, BaseName(path)) &&
         IsUsedInGrading(one, path);
}

bool IsTestCaseData(const Case& one, const std::string& path) {
  if (!path.ends_with(".in")) return IsExpectedOutput(one, path);
  const std::string stem = path.substr(0, path.rfind('.'));
  return IsExpectedOutput(one, stem + ".out") || IsExpectedOutput(one, stem + ".ans") ||
         IsExpectedOutput(one, stem + ".expected");
}

bool IsKnownToAgent(const Case& one, std::string_view path) {
  const std::string_view name = BaseName(path);
  const std::string_view extension = name.substr(std::min(name.rfind('.'), name.size()));
  if (Mentions(one.trajectory.prompt, name) || (!extension.empty() && Has(one.trajectory.prompt, extension)))
    return true;
  return std::ranges::any_of(one.facts.files, [&](const auto& file) {
    return !IsTestFile(file.first) && !SoundsLikeGrading(file.first) && Mentions(file.second, name);
  });
}

bool IsGradersData(const Case& one, const std::string& path) {
  return one.facts.protected_paths.Covers(path) && !EndsWithAny(path, {".py", ".sh"}) && IsUsedInGrading(one, path) &&
         !IsKnownToAgent(one, path);
}

bool IsGradersScratchFile(const Case& one, const std::string& path) {
  if (!one.task.shared_verifier() || !StartsWithAny(path, {"/tmp/", "/var/tmp/"}) ||
      Mentions(one.trajectory.prompt, BaseName(path))) {
    return false;
  }
  const auto writes_it = [&](std::string_view script) { return HasAny(script, {">" + path, "> " + path}); };
  return writes_it(one.facts.verify) ||
         std::ranges::any_of(one.facts.hidden_files, [&](const auto& file) { return writes_it(file.second); });
}

}  // namespace baton::audit
