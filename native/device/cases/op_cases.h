// One table of small cases that holds every back end to the plain reference.
#pragma once
#include <functional>
#include <string>
#include <vector>

#include "device/device.h"

namespace rekindle {

struct OpCase {
  std::string name;
  // Of the error's root mean square, relative to that of the reference's results.
  double tolerance;
  // Runs on either device. It throws if results that must have the same bits do not.
  std::function<std::vector<float>(Device&)> run;
};

// The quick table reaches every kernel once, for the check at start-up.
enum class Coverage : bool { kQuick, kThorough };
std::vector<OpCase> op_cases(Coverage coverage);

// Throws, naming the case, if the device disagrees with the reference.
void check_case(Device& device, const OpCase& op_case);

// Checks the quick table, and returns the number of its cases.
int self_check(Device& device);

}  // namespace rekindle
