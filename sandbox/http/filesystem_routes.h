// envd's service filesystem.Filesystem.
#pragma once

#include "sandbox/http/replies.h"
#include "sandbox/http/session.h"
#include "sandbox/http/watchers.h"

namespace baton::sandbox::http {

Reply AnswerFilesystem(const Session& session, Watchers& watchers, std::string_view method, const Request& request);

}  // namespace baton::sandbox::http
