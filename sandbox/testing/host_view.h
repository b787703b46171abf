// Watching processes and files from outside the sandboxes.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace baton::sandbox {

// Whether `condition` comes to hold within half a minute.
bool Eventually(const std::function<bool()>& condition);

// The processes whose /proc/PID/`file` contains `text`.
std::vector<pid_t> ProcessesWith(const std::string& file, const std::string& text);

std::vector<pid_t> ChildrenOf(pid_t parent);

// None if the file is missing.
std::vector<std::string> Lines(const std::filesystem::path& file);

}  // namespace baton::sandbox
