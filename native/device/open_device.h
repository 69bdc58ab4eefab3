// Picks a back end.
#pragma once
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "device/device.h"

namespace rekindle {

// There is no usable GPU, which is a reason to take the CPU. Any other failure stops the start.
struct DeviceUnavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct DeviceOptions {
  std::string choice = "auto";  // or "cpu", "cuda"
  int threads = 0;              // 0: from the machine
  bool cuda_graphs = true;
  bool check_cpu = false;  // a GPU is always checked
};

struct OpenedDevice {
  std::unique_ptr<Device> device;
  std::vector<std::string> notes;
  int checked_cases = 0;
  double check_ms = 0;
  bool takes_every_cpu = false;
};

// The variable REKINDLE_CPU holds the CPU back end to one set of kernels.
OpenedDevice open_device(const DeviceOptions& options);

}  // namespace rekindle
