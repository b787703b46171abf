// One file: what wraps its content, and what kind of content that is.
#pragma once

#include <filesystem>

#include "audit/readers/origin.h"
#include "audit/readers/readers.h"

namespace baton::audit {

// A name never decides how a file is read, only whether failing to read it is an error.
bool HasLogExtension(const std::filesystem::path& path);

// `visitor` must have every callback.
void ReadLogFile(const Origin& origin, const LogVisitor& visitor);

}  // namespace baton::audit
