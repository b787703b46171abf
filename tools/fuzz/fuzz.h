// What the target of a fuzz_test defines.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

// As for libFuzzer: returns 0, and aborts if the code under test has gone wrong.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

// Well-formed inputs, from which the others are made.
std::vector<std::string> FuzzSeeds();
