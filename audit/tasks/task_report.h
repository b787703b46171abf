// The task audit's three reports. Whatever came from a task is escaped for its medium.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "audit/tasks/examination.h"

namespace baton::audit {

std::string TaskReportJson(const std::vector<TaskResult>& results);

// About a screen, however many tasks there are.
std::string TaskReportText(const std::vector<TaskResult>& results, std::string_view source);

std::string TaskReportHtml(const std::vector<TaskResult>& results, std::string_view source);

}  // namespace baton::audit
