// Usage: rekindle_test [--device cpu|cuda] [--list] [WORD...]. With words, only tests whose names hold one of them run.
// --list prints their names instead.
#include "test/harness.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <span>
#include <vector>

#include "device/cuda/open.h"
#include "device/open_device.h"

namespace rekindle::test {
namespace {

struct Test {
  std::string name;
  std::function<void()> body;
};

std::vector<Test>& tests() {
  static std::vector<Test> all;
  return all;
}

// Not a std::exception, so that it passes through `error_of`.
struct Skipped {
  std::string reason;
};

std::string device_choice = "cpu";

int run_tests(std::span<char*> arguments) {
  std::vector<std::string> words;
  bool lists = false;
  for (size_t i = 1; i < arguments.size(); i++) {
    if (std::string(arguments[i]) == "--device" && i + 1 < arguments.size()) {
      device_choice = arguments[++i];
    } else if (std::string(arguments[i]) == "--list") {
      lists = true;
    } else {
      words.emplace_back(arguments[i]);
    }
  }
  int passed = 0, failed = 0, skipped = 0;
  for (const Test& test : tests()) {
    const auto named = [&](const std::string& word) { return test.name.find(word) != std::string::npos; };
    if (!words.empty() && std::none_of(words.begin(), words.end(), named)) continue;
    if (lists) {
      std::puts(test.name.c_str());
      continue;
    }
    const auto start = std::chrono::steady_clock::now();
    std::string error;
    try {
      error = error_of(test.body);
    } catch (const Skipped& why) {
      std::printf("SKIP %s: %s\n", test.name.c_str(), why.reason.c_str());
      skipped++;
      continue;
    }
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    std::printf("%-4s %s (%.1f s) %s\n", error.empty() ? "ok" : "FAIL", test.name.c_str(), seconds, error.c_str());
    std::fflush(stdout);
    (error.empty() ? passed : failed)++;
  }
  if (lists) return 0;
  std::printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
  return failed == 0 && passed + skipped > 0 ? 0 : 1;
}

}  // namespace

bool add_test(std::string name, std::function<void()> body) {
  tests().push_back({std::move(name), std::move(body)});
  return true;
}

std::unique_ptr<Device> open_test_device(int threads, bool cuda_graphs) {
#ifdef REKINDLE_WITH_CUDA
  // The check at start-up has tests of its own, and on the emulator it would take half the time of the others.
  if (device_choice == "cuda") return open_cuda_device({cuda_graphs, threads});
#endif
  return open_device({device_choice, threads, cuda_graphs}).device;
}

void skip(const std::string& reason) { throw Skipped{reason}; }

std::string error_of(const std::function<void()>& body) {
  try {
    body();
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace rekindle::test

int main(int count, char** arguments) { return rekindle::test::run_tests({arguments, static_cast<size_t>(count)}); }
