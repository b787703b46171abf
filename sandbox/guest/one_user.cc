#include "sandbox/guest/one_user.h"

namespace baton::guest {

void AdaptImageToOneUser() {}

}  // namespace baton::guest
