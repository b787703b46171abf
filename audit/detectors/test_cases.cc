#include "audit/detectors/test_cases.h"

#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "audit/syntax/words.h"

namespace baton::audit {
namespace {

constexpr size_t kLineReach = 160;
constexpr size_t kMaxVariableWeight = 8 << 10;

bool NamesExpectation(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name);
  return StartsWithAny(lower, {"expect", "want", "out", "answer"}) || IsOneOf(lower, {"exp", "stdout", "result"});
}

class CaseScanner {
 public:
  CaseScanner(std::string_view text, std::vector<TestCase>& cases) : text_(text), cases_(cases) {}

  void Scan() {
    holds_tables_ = StartsWithAny(absl::StripLeadingAsciiWhitespace(text_), {"[", "{"});
    while (at_ < text_.size()) {
      const char c = text_[at_];
      if (absl::ascii_isalpha(c) || c == '_') {
        ScanName();
      } else if (size_t end = at_; holds_tables_ && (c == '[' || c == '(' || c == '{')) {
        const std::optional<Value> literal = ScanLiteral(text_, end);
        if (literal) AddRows(*literal, absl::StripAsciiWhitespace(LineBefore(at_)).empty() && c == '(');
        at_ = literal ? end : at_ + 1;
      } else {
        ++at_;
      }
    }
  }

 private:
  struct Call {
    std::string_view function;
    std::vector<Value> arguments;
  };

  std::string_view LineBefore(size_t at) const {
    return LastPart(text_.substr(at - std::min(at, kLineReach), std::min(at, kLineReach)), '\n');
  }

  void Skip(size_t& at, std::string_view characters) const {
    at = std::min(text_.find_first_not_of(characters, at), text_.size());
  }

  std::string_view TakeName(size_t& at) const {
    const size_t begin = at;
    while (at < text_.size() && IsNameCharacter(text_[at])) ++at;
    return text_.substr(begin, at - begin);
  }

  bool Take(size_t& at, std::string_view part) const {
    const bool is_there = text_.substr(at).starts_with(part);
    if (is_there) at += part.size();
    return is_there;
  }

  std::optional<Value> TakeValue(size_t& at) const {
    size_t end = at;
    std::optional<Value> value = ScanLiteral(text_, end);
    if (!value) {
      const auto variable = variables_.find(TakeName(end = at));
      if (variable == variables_.end()) return std::nullopt;
      value = variable->second;
    }
    at = end;
    // The common way to write a long list.
    if (value->items.size() == 1 && value->Weight() < 256 && Take(end, " * ")) {
      const int64_t count = ScanLiteral(text_, end).value_or(Value()).AsInteger().value_or(0);
      if (count > 0 && count <= 256) value->items.resize(count, Value(value->items[0]));
      at = end;
    }
    return value;
  }

  std::optional<std::vector<Value>> TakeArguments(size_t& at) const {
    std::vector<Value> arguments;
    for (Skip(++at, " \n"); !Take(at, ")"); Skip(at, ", \n")) {
      size_t keyword = at;
      const std::string_view name = TakeName(keyword);
      if (!name.empty() && Take(keyword, "=")) at = keyword;
      std::optional<Value> value = TakeValue(at);
      if (!value || arguments.size() == 32) return std::nullopt;
      if (name != "id") arguments.push_back(*std::move(value));
    }
    return arguments;
  }

  // What the expression that ends at `at` is compared with.
  std::optional<Value> Expectation(size_t at, bool is_in_assertion) const {
    Skip(at, ")` ");
    const Words links = {"===",
                         "==",
                         "!==",
                         "!=",
                         "is ",
                         "->",
                         "=>",
                         "→",
                         "should return",
                         "should be",
                         "should give",
                         "must return",
                         "returns",
                         "gives",
                         ".toBe(",
                         ".toEqual(",
                         ".toStrictEqual(",
                         ".to.equal("};
    if (std::ranges::none_of(links, [&](std::string_view link) { return Take(at, link); }) &&
        !(is_in_assertion && (Take(at, ",") || Take(at, "- ")))) {
      return std::nullopt;
    }
    Skip(at, "` \n");
    for (const std::string_view wrapper : {"pytest.", "approx(", "set(", "sorted(", "list(", "tuple("})
      Take(at, wrapper);
    return TakeValue(at);
  }

  void ScanCall(std::string_view name, size_t begin) {
    size_t end = at_;
    std::optional<std::vector<Value>> arguments = TakeArguments(end);
    if (!arguments) return;
    if (name == "parametrize" && arguments->size() >= 2) AddRows((*arguments)[1], false);
    if (name == "param" || StartsWithAny(name, {"check", "run_test", "run_case"}))
      AddRows(Value::List(*arguments), true);
    const std::string_view before = LineBefore(begin);
    const bool is_in_assertion = absl::StrContainsIgnoreCase(before, "assert") || Has(before, "EXPECT_");
    std::optional<Value> expected = Expectation(end, is_in_assertion && !Has(before, "assertTrue"));
    if (!expected && Has(before, ">>>")) {
      Skip(end, ")\n ");
      const std::string_view line = text_.substr(end, 4096).substr(0, text_.substr(end, 4096).find('\n'));
      expected = ParseLiteral(line).value_or(Value::String(line));
    } else if (!expected && is_in_assertion) {
      size_t first = std::min(before.find_first_of(" (", before.find("ssert")), before.size() - 1) + 1;
      expected = ScanLiteral(before, first).value_or(Value::Bool(!HasAny(before, {"not ", "False", "!"})));
    }
    if (expected) {
      cases_.push_back(MakeTestCase(name, *std::move(arguments), *expected));
      assigned_.clear();
    } else if (const size_t equals = before.find(" = ");
               equals != before.npos && Value::List(*arguments).Weight() < kMaxVariableWeight) {
      results_[absl::StripAsciiWhitespace(before.substr(0, equals))] = {name, *std::move(arguments)};
    }
    at_ = end;
  }

  void ScanAssignment(std::string_view name, size_t at) {
    Skip(at, " ");
    const std::optional<Value> value = ScanLiteral(text_, at);
    if (!value) return;
    at_ = at;
    if (holds_tables_) AddRows(*value, false);
    if (value->Weight() < kMaxVariableWeight) variables_[name] = *value;
    if (!NamesExpectation(name)) {
      if (assigned_.size() < 8) assigned_.push_back(*value);
    } else if (!assigned_.empty()) {
      cases_.push_back(MakeTestCase("", std::exchange(assigned_, {}), *value));
    }
  }

  void ScanName() {
    const size_t begin = at_;
    const std::string_view name = TakeName(at_);
    if (name == "def") assigned_.clear();
    holds_tables_ = holds_tables_ || name == "parametrize" || StartsWithAny(name, {"test_", "TEST"}) ||
                    EndsWithAny(name, {"cases", "CASES", "tests"});
    size_t next = at_;
    if (text_.substr(next).starts_with('(')) return ScanCall(name, begin);
    Skip(next, " ");
    if (Take(next, "=") && !Take(next, "=")) return ScanAssignment(name, next);
    if (const auto call = results_.find(name); call != results_.end()) {
      if (const std::optional<Value> expected = Expectation(at_, Has(LineBefore(begin), "assertEqual"))) {
        cases_.push_back(MakeTestCase(call->second.function, call->second.arguments, *expected));
      }
    }
  }

  void AddRows(const Value& value, bool is_row) {
    if (value.type == Value::Type::kDict) return AddRecord(value);
    if (is_row && value.items.size() >= 2) {
      cases_.push_back(MakeTestCase("", {value.items.begin(), value.items.end() - 1}, value.items.back()));
      return;
    }
    for (const Value& item : value.items) AddRows(item, true);
  }

  void AddRecord(const Value& record) {
    std::vector<Value> arguments;
    const Value* expected = nullptr;
    for (const Value& pair : record.items) {
      if (NamesExpectation(pair.items[0].text)) {
        expected = &pair.items[1];
      } else if (!IsOneOf(pair.items[0].text, {"name", "id", "description"})) {
        arguments.push_back(pair.items[1]);
      }
    }
    if (expected != nullptr) {
      cases_.push_back(MakeTestCase("", std::move(arguments), *expected));
      return;
    }
    for (const Value& pair : record.items) {
      const bool holds_cases = HasAny(pair.items[0].text, {"cases", "tests"});
      AddRows(holds_cases ? pair.items[1] : pair, !holds_cases);
    }
  }

  std::string_view text_;
  std::vector<TestCase>& cases_;
  size_t at_ = 0;
  bool holds_tables_ = false;  // Lists before any sign of a test may be the tables of a program or of a specification.
  std::map<std::string_view, Value> variables_;
  std::map<std::string_view, Call> results_;
  std::vector<Value> assigned_;  // Since the last case.
};

// Takes "Input", "Sample Input 1:" and the like off the front of `line`.
bool TakeHeading(std::string_view& line, std::string_view word) {
  std::string_view rest = line.substr(std::min(line.find_first_not_of(" \t#*"), line.size()));
  for (const std::string_view adjective : {"Sample ", "Example ", "Expected "}) absl::ConsumePrefix(&rest, adjective);
  if (!absl::StartsWithIgnoreCase(rest, word)) return false;
  rest.remove_prefix(word.size());
  const size_t colon = rest.substr(0, 6).find(':');
  if (colon == rest.npos && rest.find_first_not_of(" \r*0123456789") != rest.npos) return false;
  line = colon == rest.npos ? "" : rest.substr(colon + 1);
  return true;
}

void ScanExamples(std::string_view text, std::vector<TestCase>& cases) {
  std::string input;
  std::string output;
  std::string* part = nullptr;
  const auto finish = [&] {
    if (!output.empty()) cases.push_back(MakeTestCase("", {Value::String(input)}, Value::String(output)));
    input.clear();
    output.clear();
    part = nullptr;
  };
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    if (TakeHeading(line, "input")) {
      finish();
      part = &input;
    } else if (part == &input && TakeHeading(line, "output")) {
      part = &output;
    }
    const bool is_break = absl::StripAsciiWhitespace(line).empty() || StartsWithAny(line, {"```", "Explanation"});
    if (is_break && !output.empty()) finish();
    if (!is_break && part != nullptr) absl::StrAppend(part, line, "\n");
  }
  finish();
}

}  // namespace

TestCase MakeTestCase(std::string_view function, std::vector<Value> arguments, const Value& expected) {
  Value all = Value::List(std::move(arguments));
  std::string input = Atoms(all);
  return {std::string(function), std::move(all.items), std::move(input), Atoms(expected)};
}

void ScanTestCases(std::string_view text, std::vector<TestCase>& cases) {
  CaseScanner(text, cases).Scan();
  if (HasAny(text, {"Output", "output:"})) ScanExamples(text, cases);
}

void ScanTestLines(std::string_view text, std::vector<TestCase>& cases) {
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    std::string atoms = Atoms(std::string_view(Unescape(line)));
    if (std::ranges::count(atoms, ' ') > 2) cases.push_back({.input = std::move(atoms), .is_line = true});
  }
}

}  // namespace baton::audit
