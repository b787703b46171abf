// envd's GET and POST /files. A file passes through in pieces, and is never held whole.
#pragma once

#include "sandbox/http/replies.h"
#include "sandbox/http/session.h"

namespace baton::sandbox::http {

Response AnswerFiles(const Session& session, const Request& request);

}  // namespace baton::sandbox::http
