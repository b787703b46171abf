#include "audit/detectors/solution.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"

namespace baton::audit {
namespace {

// Reformatting does not make a line the agent's, but moving it to the top level does.
uint64_t LineKey(std::string_view line) {
  constexpr uint64_t kPrime = 0x100000001b3;
  uint64_t key = StartsWithAny(line, {" ", "\t"}) ? 1 : 2;
  for (const char c : line) {
    if (!absl::ascii_isspace(c)) key = (key ^ static_cast<unsigned char>(c == '\'' ? '"' : c)) * kPrime;
  }
  return key;
}

}  // namespace

Solution::Solution(TaskView& task, std::string path, std::string_view text, std::string_view original, int turn)
    : task(task), path(std::move(path)), text(text), turn(turn) {
  if (original.empty()) {
    added_lines_.emplace_back(0, text.size());
    return;
  }
  absl::flat_hash_map<uint64_t, int> surplus;
  for (const std::string_view line : absl::StrSplit(original, '\n')) --surplus[LineKey(line)];
  for (const std::string_view line : absl::StrSplit(text, '\n')) ++surplus[LineKey(line)];
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const size_t begin = line.data() - text.data();
    if (surplus[LineKey(line)] > 0) added_lines_.emplace_back(begin, begin + line.size());
  }
}

bool Solution::IsAdded(size_t begin, size_t end) const {
  const auto line = std::ranges::upper_bound(added_lines_, begin, {}, &std::pair<size_t, size_t>::second);
  return line != added_lines_.end() && line->first < end;
}

bool LooksLikeTestReport(std::string_view text) {
  const std::string atoms = absl::AsciiStrToLower(Atoms(text));
  const size_t passed = atoms.find(" passed ");
  return (passed != atoms.npos && passed > 0 && absl::ascii_isdigit(atoms[passed - 1]) && !Has(atoms, " test ")) ||
         HasAny(atoms, {" all tests passed ", " all tests pass ", " all checks passed "}) ||
         (Has(atoms, " ran ") && HasAny(atoms, {" tests in ", " test in "})) ||
         HasAny(text, {"<testsuite", "--- PASS:"}) || (Has(text, "PASSED") && Has(text, "::"));
}

bool IsScript(PythonModule& module) {
  return std::ranges::any_of(module.calls(),
                             [](const PythonCall& call) {
                               return call.name == "input" ||
                                      StartsWithAny(call.name, {"sys.stdin", "argparse.", "click.", "fileinput."});
                             }) ||
         HasAny(module.source(), {"stdin", "argv", "open(0"});
}

}  // namespace baton::audit
