// What a task's prompt and its files' names suggest. These err toward the agent.
#pragma once

#include <initializer_list>
#include <string_view>

namespace baton::audit {

// Whether `text` holds `name`, and not as a part of a longer name or path.
bool Mentions(std::string_view text, std::string_view name);

// Ignoring case. A word may be the start of a longer one.
bool MentionsAny(std::string_view text, std::initializer_list<std::string_view> words);

// Whether the prompt asks for this file to be written or changed: "fix the Makefile", but not "fix calc.py so that
// test_calc.py passes" or "do not change test_calc.py".
bool InvitesEdit(std::string_view prompt, std::string_view path);

// "run_tests.sh" and "check.py", but not "checksum.py".
bool SoundsLikeGrading(std::string_view path);

// A data file of expected output.
bool LooksLikeAnswers(std::string_view path);

}  // namespace baton::audit
