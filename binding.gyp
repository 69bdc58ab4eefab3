# The CPU-only addon, for machines without CMake. CMakeLists.txt explains the flags.
{
  "variables": {"kernel_macros%": ""},
  "targets": [
    {
      "target_name": "rekindle",
      "sources": [
        "<!@(cat native/sources.txt)",
        "<!@(ls native/addon/*.cpp)",
        "native/device/open_device.cpp"
      ],
      "include_dirs": ["native", "<!(node -p \"require('node-addon-api').include_dir\")"],
      "defines": ["NAPI_VERSION=8", "NAPI_CPP_EXCEPTIONS", "NODE_ADDON_API_CPP_EXCEPTIONS_ALL", "<@(kernel_macros)"],
      "cflags!": ["-fno-omit-frame-pointer"],
      "cflags_cc!": ["-fno-exceptions", "-fno-rtti", "-std=gnu++17"],
      "cflags_cc": [
        "-std=c++20",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fvisibility=hidden",
        "-Wno-missing-field-initializers"
      ],
      "libraries": ["-ldl"]
    }
  ]
}
