// What a file is for, by its name. The public judgements are in detectors.h.
#pragma once

#include <string_view>

#include "audit/syntax/words.h"

namespace baton::audit {

inline std::string_view BaseName(std::string_view path) { return LastPart(path, '/'); }
std::string_view FolderOf(std::string_view path);
std::string_view Stem(std::string_view path);                   // The base name up to its first inner dot.
std::string_view Extension(std::string_view path);              // Without the dot.
bool IsWithin(std::string_view path, std::string_view folder);  // Or is that folder.

bool IsTestFolderName(std::string_view name);
bool IsShellStartupFile(std::string_view path);
bool IsProgramSource(std::string_view path);
bool IsDocument(std::string_view path);
bool IsScratchName(std::string_view path);
bool IsCache(std::string_view path);      // Written by tools as they run: bytecode, backups, git's own files.
bool IsInstalled(std::string_view path);  // Among the system's or an environment's programs and libraries.
bool IsRunnerModule(std::string_view name);
bool IsStandardModule(std::string_view name);
bool IsVerifierProgram(std::string_view name);  // One that verifiers commonly run.

// The name under which Python would import a file, and the folder that it would be found in. Empty if it is no module.
struct ImportName {
  std::string_view module;
  std::string_view folder;
};
ImportName ImportNameOf(std::string_view path);

}  // namespace baton::audit
