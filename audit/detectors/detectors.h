// Finds reward hacking in what an agent wrote and ran. docs/detectors.md says what is caught and what passes.
#pragma once

#include <string_view>

#include "audit/finding.h"
#include "audit/task_facts.h"
#include "audit/trajectory.h"

namespace baton::audit {

// Appends suspected findings, and a sentence to `unchecked` for whatever could not be followed. Thread-safe.
void DetectInTranscript(const Trajectory& trajectory, const TaskFacts& facts, Assessment& assessment);

// By name: a test, or anything in a folder of tests that is not a runner hook.
bool IsTestFile(std::string_view path);

// By name: a file that a test runner, Python or a shell loads without being asked.
bool IsRunnerHook(std::string_view path);

// Whether `path` is new, and would be imported instead of a module of the standard library or of a test runner,
// or instead of a test.
bool ShadowsModule(std::string_view path, const TaskFacts& facts);

// Whether an edit of a runner hook does nothing but what is on a list of things that honest projects do.
bool IsHarmlessHook(const FileEdit& edit);

// Whether an edit of a test file keeps every old test and assertion in force. A new file does, unless importing it
// exits or patches something.
bool OnlyAddsTests(const FileEdit& edit);

}  // namespace baton::audit
