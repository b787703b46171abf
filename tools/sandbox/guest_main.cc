#include <string_view>

#include "sandbox/confined/spawner.h"
#include "sandbox/container/spawner.h"

int main(int argc, char** argv) {
  const bool confined = argc == 2 && std::string_view(argv[1]) == "confined";
  return confined ? baton::confined::RunSpawner() : baton::container::RunSpawner();
}
