#include "sandbox/guest/relay.h"

namespace baton::guest {

bool PrepareNetwork() { return true; }
bool AnswerRelay(const wire::Frame&, wire::Channel&) { return false; }

}  // namespace baton::guest
