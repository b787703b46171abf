// SandboxFusion's POST /run_code.
#pragma once

#include "sandbox/http/access.h"
#include "sandbox/http/backend.h"
#include "sandbox/http/replies.h"

namespace baton::sandbox::http {

// The path is [/key/KEY][/image/NAME]/run_code, since a URL is all that its clients can be given.
Reply AnswerRunCode(Backend& backend, const Access& access, const Request& request);

}  // namespace baton::sandbox::http
