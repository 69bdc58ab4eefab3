// Asks the NVIDIA driver about its first card. It needs no CUDA toolkit, so a build without CUDA has it too.
#pragma once
#include <string>

namespace rekindle {

struct GpuProbe {
  bool usable = false;
  std::string description;  // the card, or why none is usable
};

GpuProbe probe_gpu(const char* library = "libcuda.so.1");

// For a usable GPU that this build has no code for.
std::string missing_toolkit_message(const GpuProbe& probe);

// The lines that the probe and the back end share. Versions are in CUDA's form: 12080 is 12.8.
inline constexpr int kMinComputeMajor = 8;
inline constexpr const char* kNoDriverMessage = "no GPU: no NVIDIA driver is installed";
inline constexpr const char* kNoCardMessage = "no GPU: the NVIDIA driver finds no card";
std::string old_driver_message(int version, int needed);
std::string old_card_message(const std::string& name, int major, int minor);
std::string describe_card(const std::string& name, int major, int minor, int driver_version);

}  // namespace rekindle
