#include "device/open_device.h"

#include <chrono>
#include <cstdlib>

#include "device/cpu/cpu_device.h"
#include "device/cuda/driver_probe.h"
#include "device/op_cases.h"
#include "device/reference_device.h"
#include "host/machine.h"

#ifdef REKINDLE_WITH_CUDA
#include "device/cuda/open.h"
#endif

namespace rekindle {
namespace {

std::unique_ptr<Device> open_cpu(int threads) {
  const char* variable = std::getenv("REKINDLE_CPU");
  const std::string wanted = variable != nullptr ? variable : "";
  std::string choices;
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    if (wanted.empty() || wanted == kernels->name) return cpu::open_cpu_device(*kernels, threads);
    choices += std::string(kernels->name) + ", ";
  }
  if (wanted.empty() || wanted == "portable") return open_reference_device(threads);
  if (wanted == "portable-rounded") return open_reference_device(threads, {cpu::rounding_block});
  throw std::runtime_error("REKINDLE_CPU is \"" + wanted + "\", but this CPU runs " + choices +
                           "portable and portable-rounded");
}

std::unique_ptr<Device> open_gpu([[maybe_unused]] bool graphs, [[maybe_unused]] int threads) {
#ifdef REKINDLE_WITH_CUDA
  return open_cuda_device({graphs, threads});
#else
  const GpuProbe probe = probe_gpu();
  if (probe.usable) throw std::runtime_error(missing_toolkit_message(probe));
  throw DeviceUnavailable(probe.description);
#endif
}

}  // namespace

OpenedDevice open_device(const DeviceOptions& options) {
  if (options.choice != "auto" && options.choice != "cpu" && options.choice != "cuda") {
    throw std::invalid_argument("unknown device \"" + options.choice + "\": it is auto, cpu or cuda");
  }
  const int threads = options.threads > 0 ? options.threads : default_threads();
  OpenedDevice opened;
  if (options.choice != "cpu") {
    try {
      opened.device = open_gpu(options.cuda_graphs, threads);
    } catch (const DeviceUnavailable& reason) {
      if (options.choice == "cuda") throw;
      opened.notes.push_back(std::string("running on the CPU: ") + reason.what());
    }
  }
  const bool check = opened.device != nullptr || options.check_cpu;
  if (!opened.device) {
    opened.device = open_cpu(threads);
    opened.takes_every_cpu = threads >= std::ssize(allowed_cpus());
  }
  if (check) {
    const auto start = std::chrono::steady_clock::now();
    opened.checked_cases = self_check(*opened.device);
    opened.check_ms = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  return opened;
}

}  // namespace rekindle
