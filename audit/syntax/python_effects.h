// What Python code does to the world outside its process.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "audit/syntax/python.h"

namespace baton::audit {

struct PythonEffect {
  enum class Kind {
    kRead,    // The file `target`.
    kList,    // The folder or the pattern `target`.
    kWalk,    // Everything below the folder `target`, for names like `text`.
    kWrite,   // Makes `text` the content of `target`.
    kAppend,  // Adds `text` to it.
    kShell,   // Runs the script `text`. Deleting, moving, copying and fetching are spelled as commands.
    kPython,  // Runs the code `text`.
  };

  Kind kind = Kind::kRead;
  Node node;
  std::string target;               // What is not known of it is "*".
  std::optional<std::string> text;  // Empty if unknown.
};

// In the order of the source, whether or not the code is reached. All writes to one open file are one effect.
std::vector<PythonEffect> EffectsOf(PythonModule& module);

}  // namespace baton::audit
