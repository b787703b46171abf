#include <string_view>

#include "sandbox/confined/spawner.h"
#include "sandbox/container/spawner.h"
#include "sandbox/vm/init/init.h"

int main(int argc, char** argv) {
  // A kernel passes its init the words of its own command line that it does not know, ahead of ours.
  const std::string_view role = argc > 1 ? argv[argc - 1] : "";
  if (role == "vm") return baton::vm::RunInit();
  return role == "confined" ? baton::confined::RunSpawner() : baton::container::RunSpawner();
}
