#include "sandbox/container/spawner.h"

int main() { return baton::container::RunSpawner(); }
