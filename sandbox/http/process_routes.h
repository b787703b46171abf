// envd's service process.Process.
#pragma once

#include "sandbox/http/replies.h"
#include "sandbox/http/session.h"

namespace baton::sandbox::http {

Reply AnswerProcess(const Session& session, std::string_view method, const Request& request);

}  // namespace baton::sandbox::http
