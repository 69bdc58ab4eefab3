#include "device/cuda/driver_probe.h"

#include <dlfcn.h>

#include <array>

namespace rekindle {
namespace {

// The first toolkit that compiles C++20.
constexpr int kMinDriverVersion = 12000;

// From the driver's cuda.h.
constexpr int kErrorNoDevice = 100;
constexpr int kAttributeComputeMajor = 75;
constexpr int kAttributeComputeMinor = 76;

template <class... Args>
int call(void* driver, const char* name, Args... args) {
  const auto function = reinterpret_cast<int (*)(Args...)>(dlsym(driver, name));
  return function != nullptr ? function(args...) : -1;
}

std::string dotted(int major, int minor) { return std::to_string(major) + "." + std::to_string(minor); }
std::string version_text(int version) { return dotted(version / 1000, version % 1000 / 10); }

}  // namespace

GpuProbe probe_gpu(const char* library) {
  // Never closed: once started, the driver has threads that run its code.
  void* driver = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) return {false, kNoDriverMessage};

  const int status = call(driver, "cuInit", 0U);
  if (status == kErrorNoDevice) return {false, kNoCardMessage};
  if (status != 0) return {false, "no GPU: the NVIDIA driver fails to start, with error " + std::to_string(status)};

  int card = 0;
  if (call(driver, "cuDeviceGet", &card, 0) != 0) return {false, kNoCardMessage};
  int version = 0;
  int major = 0;
  int minor = 0;
  std::array<char, 256> name{};
  call(driver, "cuDriverGetVersion", &version);
  call(driver, "cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), card);
  call(driver, "cuDeviceGetAttribute", &major, kAttributeComputeMajor, card);
  call(driver, "cuDeviceGetAttribute", &minor, kAttributeComputeMinor, card);

  if (major < kMinComputeMajor) return {false, old_card_message(name.data(), major, minor)};
  if (version < kMinDriverVersion) return {false, old_driver_message(version, kMinDriverVersion)};
  return {true, describe_card(name.data(), major, minor, version)};
}

std::string missing_toolkit_message(const GpuProbe& probe) {
  return "this machine has a usable GPU, " + probe.description +
         ", but the engine was built without CUDA: install the CUDA toolkit (12.0 or later, with nvcc on the PATH) "
         "and run \"npm run build\", or pass --device cpu";
}

std::string old_driver_message(int version, int needed) {
  return "the NVIDIA driver is too old: it supports CUDA " + version_text(version) + ", and " + version_text(needed) +
         " is needed";
}

std::string old_card_message(const std::string& name, int major, int minor) {
  return "the GPU is too old: " + name + " has compute capability " + dotted(major, minor) + ", and " +
         dotted(kMinComputeMajor, 0) + " is needed";
}

std::string describe_card(const std::string& name, int major, int minor, int driver_version) {
  return name + " (compute capability " + dotted(major, minor) + ", driver for CUDA " + version_text(driver_version) +
         ")";
}

}  // namespace rekindle
