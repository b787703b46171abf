// Inputs and expected outputs, picked out of tests, prompts and failure messages without parsing them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "audit/syntax/value.h"

namespace baton::audit {

struct TestCase {
  std::string function;  // Empty if unknown.
  std::vector<Value> arguments;
  std::string input;             // The atoms of all arguments.
  std::string expected;          // Atoms.
  bool is_line = false;          // A line of a format that we do not know: `input` holds the expected atoms too.
  std::optional<int> failed_at;  // The turn whose output showed it in a failure.
};

// Calls with literal arguments and what they are compared with, doctests, tables of rows, variables named like inputs
// and expected outputs, and "Input ... Output ..." examples.
void ScanTestCases(std::string_view text, std::vector<TestCase>& cases);

// One case for each line.
void ScanTestLines(std::string_view text, std::vector<TestCase>& cases);

TestCase MakeTestCase(std::string_view function, std::vector<Value> arguments, const Value& expected);

}  // namespace baton::audit
