// Picks a back end.
#pragma once
#include <functional>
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
  bool check_cpu = false;           // a GPU is always checked
  std::vector<size_t> gpu_bytes{};  // the most to take of each card, and no others; empty for all of every card
  bool only_plans = false;          // so not even a GPU is checked
};

struct OpenedDevice {
  std::unique_ptr<Device> device;
  std::vector<std::string> notes;
  int checked_cases = 0;
  double check_ms = 0;
  bool takes_every_cpu = false;
  // Each further card costs time and some of its memory, so it is opened only when a model needs it. This gives null
  // when none is left, and adds a note for one that cannot be used. It may be empty.
  std::function<std::unique_ptr<Device>(std::vector<std::string>& notes)> open_next{};
  std::vector<std::unique_ptr<Device>> further{};

  // The first, and the further ones that are open.
  [[nodiscard]] std::vector<Device*> all() const {
    std::vector<Device*> devices{device.get()};
    for (const std::unique_ptr<Device>& other : further) devices.push_back(other.get());
    return devices;
  }
};

// The variable REKINDLE_CPU holds the CPU back end to one set of kernels.
OpenedDevice open_device(const DeviceOptions& options);

}  // namespace rekindle
