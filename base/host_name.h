#pragma once

#include <sys/utsname.h>

#include <string>

namespace baton {

inline std::string HostName() {
  utsname names{};
  ::uname(&names);
  return names.nodename;
}

}  // namespace baton
