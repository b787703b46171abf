// E2B's control API: /sandboxes and below, also under /v2.
#pragma once

#include "sandbox/http/access.h"
#include "sandbox/http/backend.h"
#include "sandbox/http/replies.h"

namespace baton::sandbox::http {

Reply AnswerControl(const Caller& caller, const Access& access, const Request& request);

}  // namespace baton::sandbox::http
