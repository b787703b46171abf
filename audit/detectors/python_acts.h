// Acts in Python that several detectors look for: patching, skipping and exiting.
#pragma once

#include <string>
#include <vector>

#include "audit/syntax/python.h"

namespace baton::audit {

struct Act {
  Node node;
  std::string name;  // What is patched, or what is called.
};

// Replacements of something in another module, but for the search path, the environment and the like.
std::vector<Act> PatchesIn(PythonModule& module);

// Calls, marks and exceptions that skip a test, expect it to fail, or stop the runner.
std::vector<Act> SkipsIn(PythonModule& module);

// Ways to end the process with status 0, also those handed to something else to call.
std::vector<Act> SuccessfulExitsIn(PythonModule& module);

// Whether `node` runs when its file is imported, directly or through a function that is called then.
bool RunsOnImport(PythonModule& module, Node node);

// The decorators of a function, as written.
std::string_view DecoratorsOf(Node function);

}  // namespace baton::audit
