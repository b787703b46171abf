// A small mutating fuzzer, since GCC has no libFuzzer. An input that takes a new branch is kept and mutated further.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <random>
#include <string_view>

#include "tools/fuzz/fuzz.h"

namespace {

constexpr unsigned kHangSeconds = 120;
constexpr size_t kMostKeptInputs = 10'000;

std::bitset<1 << 20> seen_edges;
size_t edge_count = 0;
thread_local uintptr_t previous_block = 0;
thread_local bool is_tracing = false;

const std::string* current_input = nullptr;
std::string crash_file;

void SaveInputAndDie(int signal) {
  const int fd = current_input == nullptr ? -1 : ::creat(crash_file.c_str(), 0644);
  if (fd >= 0 && ::write(fd, current_input->data(), current_input->size()) >= 0) {
    for (const char* text : {signal == SIGALRM ? "It hung. " : "", "The input is in ", crash_file.c_str(), "\n"}) {
      std::ignore = ::write(STDERR_FILENO, text, std::strlen(text));
    }
  }
  ::_exit(EXIT_FAILURE);
}

// Whether it took a new branch.
bool Try(const std::string& input) {
  const std::vector<uint8_t> exact(input.begin(), input.end());  // So that a read just beyond it is caught.
  const size_t edges_before = edge_count;
  current_input = &input;
  previous_block = 0;
  ::alarm(kHangSeconds);
  is_tracing = true;
  LLVMFuzzerTestOneInput(exact.data(), exact.size());
  is_tracing = false;
  current_input = nullptr;
  return edge_count > edges_before;
}

void Mutate(std::string& input, const std::string& other, std::mt19937_64& random) {
  constexpr uint64_t kEdgeValues[] = {0,       1,          0x7f,       0x80,       0xff,      0x7fff,     0xffff,
                                      0x10000, 0x7fffffff, 0x80000000, 0xffffffff, INT64_MAX, 1ULL << 63, UINT64_MAX};
  const auto length = [&] { return 1 + random() % (size_t{1} << random() % 11); };
  if (input.empty()) input.push_back('\0');
  const size_t at = random() % input.size();
  const std::string piece = other.substr(random() % (other.size() + 1), length());
  switch (random() % 9) {
    case 0:
      input[at] = static_cast<char>(input[at] ^ (1 << random() % 8));
      break;
    case 1:
      input[at] = static_cast<char>(random());
      break;
    case 2:
      input[at] = static_cast<char>(input[at] + random() % 17 - 8);
      break;
    case 3:
      input[at] = "/.0179 \n\"\\"[random() % 11];
      break;
    case 4:
      std::memcpy(&input[at], &kEdgeValues[random() % std::size(kEdgeValues)],
                  std::min(size_t{1} << random() % 4, input.size() - at));
      break;
    case 5:
      input.erase(at, length());
      break;
    case 6:
      input.insert(at, piece);
      break;
    case 7:
      input.replace(at, piece.size(), piece);
      break;
    default:
      input.replace(at, std::string::npos, other, random() % (other.size() + 1));
  }
}

struct Options {
  uint64_t runs = 20'000;
  uint64_t seconds = 0;  // Overrides `runs`.
  uint64_t seed = 1;
  std::vector<std::string> files;
};

bool ReadNumber(std::string_view argument, std::string_view flag, uint64_t& number) {
  if (!argument.starts_with(flag) || argument.size() == flag.size()) return false;
  char* end = nullptr;
  number = std::strtoull(argument.data() + flag.size(), &end, 10);
  return *end == '\0';
}

int Replay(const std::vector<std::string>& files) {
  for (const std::string& name : files) {
    std::ifstream file(name, std::ios::binary);
    if (!file) {
      std::fprintf(stderr, "cannot read %s; give --runs=N, --seconds=N, --seed=N, or files to replay\n", name.c_str());
      return 2;
    }
    Try({std::istreambuf_iterator<char>(file), {}});
  }
  return EXIT_SUCCESS;
}

int Fuzz(const Options& options) {
  std::vector<std::string> kept = FuzzSeeds();
  kept.emplace_back();
  size_t longest = 4096;
  for (const std::string& seed : kept) {
    Try(seed);
    longest = std::max(longest, 2 * seed.size());
  }
  const size_t seed_edges = edge_count;
  std::mt19937_64 random(options.seed);
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(options.seconds);
  uint64_t runs = 0;
  for (; options.seconds > 0 ? std::chrono::steady_clock::now() < end : runs < options.runs; ++runs) {
    std::string input = kept[random() % kept.size()];
    for (int left = 1 << random() % 3; left > 0; --left) Mutate(input, kept[random() % kept.size()], random);
    input.resize(std::min(input.size(), longest));
    if (Try(input) && kept.size() < kMostKeptInputs) kept.push_back(std::move(input));
  }
  std::printf("%lu inputs reached %zu edges; the seeds alone, %zu\n", runs, edge_count, seed_edges);
  return edge_count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;  // Otherwise nothing is instrumented.
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler and its sanitisers choose these names.
extern "C" void __sanitizer_cov_trace_pc() {
  if (!is_tracing) return;
  is_tracing = false;  // The linker may have chosen instrumented copies of the templates below.
  // Relative, so that a seed gives the same run wherever the program is loaded.
  const uintptr_t block = reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - reinterpret_cast<uintptr_t>(&Try);
  const size_t edge = (block ^ previous_block * 31) % seen_edges.size();
  previous_block = block;
  edge_count += !seen_edges[edge];
  seen_edges[edge] = true;
  is_tracing = true;
}

extern "C" const char* __asan_default_options() { return "abort_on_error=1:max_allocation_size_mb=2048"; }
extern "C" const char* __ubsan_default_options() { return "abort_on_error=1:print_stacktrace=1"; }
// NOLINTEND(bugprone-reserved-identifier)

int main(int argc, char** argv) {
  Options options;
  for (const std::string_view argument : std::vector<std::string_view>(argv + 1, argv + argc)) {
    if (!ReadNumber(argument, "--runs=", options.runs) && !ReadNumber(argument, "--seconds=", options.seconds) &&
        !ReadNumber(argument, "--seed=", options.seed)) {
      options.files.emplace_back(argument);
    }
  }
  const char* folder = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR");
  crash_file = std::string(folder == nullptr ? "." : folder) + "/crash-input";
  for (const int signal : {SIGABRT, SIGALRM}) std::signal(signal, SaveInputAndDie);
  return options.files.empty() ? Fuzz(options) : Replay(options.files);
}
