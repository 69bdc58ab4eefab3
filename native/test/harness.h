// Just enough of a test framework, so that the tests build on a machine with no network.
#pragma once
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "device/device.h"

namespace rekindle::test {

// Returns true, so that a call can initialise a static.
bool add_test(std::string name, std::function<void()> body);

// The device that the command line names (--device), opened anew.
std::unique_ptr<Device> open_test_device(int threads = 2, bool cuda_graphs = true);

inline void check(bool holds, const char* condition, const char* file, int line) {
  if (!holds) throw std::logic_error(std::string(file) + ":" + std::to_string(line) + ": " + condition);
}

// Ends a test that cannot run here, and says why.
[[noreturn]] void skip(const std::string& reason);

// The message of what `body` throws, or nothing.
std::string error_of(const std::function<void()>& body);

}  // namespace rekindle::test

#define CHECK(...) ::rekindle::test::check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

#define TEST(name)                                                          \
  static void name();                                                       \
  static const bool name##_added = ::rekindle::test::add_test(#name, name); \
  static void name()
