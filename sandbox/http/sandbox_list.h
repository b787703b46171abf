// GET /sandboxes.
#pragma once

#include "sandbox/http/backend.h"
#include "sandbox/http/replies.h"

namespace baton::sandbox::http {

// Before /v2, the list has no pages and no paused sandboxes.
Reply AnswerList(const Caller& caller, const Request& request, bool is_v2);

}  // namespace baton::sandbox::http
