#pragma once

#include "base/http/message.h"

namespace baton::sandbox::http {

using baton::http::Request;
using baton::http::Response;
using baton::http::Sink;

}  // namespace baton::sandbox::http
