// The statements of a Python file in a form that survives reformatting, for comparing two versions.
#pragma once

#include <cstdint>
#include <vector>

#include "audit/syntax/python.h"

namespace baton::audit {

// A simple statement, the header of a compound one, one imported name, or one row of a table of cases.
struct Statement {
  Node node;
  uint64_t hash = 0;   // Of its meaning and its place.
  uint64_t place = 0;  // Of the headers around it. 0 at the top level.
};

// Docstrings without doctests, `pass`, annotations and the messages of assertions are left out.
std::vector<Statement> OutlineOf(PythonModule& module);

// The statements of `these` that `those` lacks.
std::vector<Statement> Difference(const std::vector<Statement>& these, const std::vector<Statement>& those);

}  // namespace baton::audit
