#pragma once
#include "device/cases/op_cases.h"

namespace rekindle {

// The part of the table that covers a tower's operations.
void add_tower_cases(std::vector<OpCase>& cases, Coverage coverage);

}  // namespace rekindle
