#include "device/open_device.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "device/cases/op_cases.h"
#include "device/cpu/cpu_device.h"
#include "device/cuda/driver_probe.h"
#include "device/reference/reference_device.h"
#include "host/machine.h"

#ifdef REKINDLE_WITH_CUDA
#include "device/cuda/open.h"
#endif

namespace rekindle {
namespace {

std::unique_ptr<Device> open_cpu(int threads, std::vector<std::string>& notes) {
  const char* variable = std::getenv("REKINDLE_CPU");
  const std::string wanted = variable != nullptr ? variable : "";
  const std::vector<const cpu::Kernels*> runnable = cpu::runnable_kernels();
  if (wanted.empty() && !runnable.empty() && runnable[0] == nullptr) {
    notes.emplace_back("running more slowly, since the engine was built for another CPU: run \"npm run build\"");
  }
  std::string choices;
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    if (wanted.empty() || wanted == kernels->name) return cpu::open_cpu_device(*kernels, threads);
    choices += std::string(kernels->name) + ", ";
  }
  if (wanted.empty() || wanted == "portable") return open_reference_device(threads);
  if (wanted == "portable-rounded") return open_reference_device(threads, {cpu::rounding_block});
  const bool has_all = std::ranges::find(runnable, nullptr) == runnable.end();
  throw std::runtime_error("REKINDLE_CPU is \"" + wanted + "\", but this CPU runs " + choices +
                           "portable and portable-rounded" + (has_all ? "" : ", and others that have not been built"));
}

void check(Device& device, OpenedDevice& opened) {
  const auto start = std::chrono::steady_clock::now();
  opened.checked_cases = self_check(device);
  opened.check_ms = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

#ifdef REKINDLE_WITH_CUDA
// The check shapes its launches for a chip so small that its few rows reach the kernels of large steps too.
std::unique_ptr<Device> open_for_check(CudaOptions options) {
  options.multiprocessors = 2;
  return open_cuda_device(options);
}

OpenedDevice open_card(const DeviceOptions& chosen, int threads, int index) {
  CudaOptions options{.graphs = chosen.cuda_graphs, .threads = threads, .card = index};
  if (!chosen.gpu_bytes.empty()) options.most_bytes = chosen.gpu_bytes[index];
  if (chosen.only_plans) return {open_cuda_device(options)};
  OpenedDevice opened;
  std::unique_ptr<Device> checked = open_for_check(options);
  try {
    check(*checked, opened);
  } catch (const std::runtime_error& error) {
    const std::string failure = error.what();
    if (std::exchange(options.switches, {}) == CudaSwitches{}) throw;
    try {
      check(*open_for_check(options), opened);
    } catch (const std::runtime_error&) {
      // After a fault in a kernel the driver refuses this process, so the second try has shown nothing.
      const bool faulted = failure.find("CUDA error while") != std::string::npos;
      throw std::runtime_error(
          failure +
          (faulted ? "; try again with each switch of docs/cuda.md at 0, such as REKINDLE_CUDA_OVERLAP=0" : ""));
    }
    opened.notes.push_back(
        "running more slowly, without overlapped launches and the other CUDA switches, since with them " + failure);
  }
  checked.reset();
  opened.device = open_cuda_device(options);
  return opened;
}

OpenedDevice open_gpu(const DeviceOptions& options, int threads) {
  const int present = count_cuda_cards(), named = static_cast<int>(options.gpu_bytes.size());
  if (named > present) {
    throw std::invalid_argument("--gpu-memory gives " + std::to_string(named) + " sizes, one for each card, and the " +
                                "driver finds " + std::to_string(present));
  }
  OpenedDevice opened = open_card(options, threads, 0);
  opened.open_next = [=, next = 1](std::vector<std::string>& notes) mutable -> std::unique_ptr<Device> {
    while (next < (named > 0 ? named : present)) {
      try {
        OpenedDevice card = open_card(options, threads, next++);
        notes.insert(notes.end(), card.notes.begin(), card.notes.end());
        return std::move(card.device);
      } catch (const std::runtime_error& error) {
        if (named > 0) throw;
        notes.push_back("card " + std::to_string(next - 1) + " is not used: " + error.what());
      }
    }
    return nullptr;
  };
  return opened;
}
#else
OpenedDevice open_gpu(const DeviceOptions& /*options*/, int /*threads*/) {
  const GpuProbe probe = probe_gpu();
  if (probe.usable) throw std::runtime_error(missing_toolkit_message(probe));
  throw DeviceUnavailable(probe.description);
}
#endif

}  // namespace

OpenedDevice open_device(const DeviceOptions& options) {
  if (options.choice != "auto" && options.choice != "cpu" && options.choice != "cuda") {
    throw std::invalid_argument("unknown device \"" + options.choice + "\": it is auto, cpu or cuda");
  }
  const int threads = options.threads > 0 ? options.threads : default_threads();
  OpenedDevice opened;
  if (options.choice != "cpu") {
    try {
      return open_gpu(options, threads);
    } catch (const DeviceUnavailable& reason) {
      if (options.choice == "cuda") throw;
      opened.notes.push_back(std::string("running on the CPU: ") + reason.what());
    }
  }
  opened.device = open_cpu(threads, opened.notes);
  opened.takes_every_cpu = threads >= std::ssize(allowed_cpus());
  if (options.check_cpu) check(*opened.device, opened);
  return opened;
}

}  // namespace rekindle
