# Defines rekindle_cuda, which needs nothing at run time but the driver.
include(${CMAKE_CURRENT_LIST_DIR}/sources.cmake)

# With no choice made: the installed cards, or else code that the driver can compile for any supported card.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" architecture "${capabilities}")
  list(FILTER architecture INCLUDE REGEX "^([89]|[1-9][0-9])\\.")
  list(REMOVE_DUPLICATES architecture)
  string(REPLACE "." "" architecture "${architecture}")
  if(NOT architecture)
    set(architecture 80)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${architecture}" CACHE STRING "The compute capabilities to compile for")
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
# CMake learned how to ask nvcc for C++20 only in 3.25.2.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

add_library(rekindle_cuda STATIC ${cuda_kernel_sources} ${cuda_host_sources})
target_include_directories(rekindle_cuda SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(rekindle_cuda PUBLIC rekindle_core)
set_target_properties(rekindle_cuda PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
# Only the multiply-adds that the source spells out are fused, so no kernel's shape changes a bit.
target_compile_options(rekindle_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;--expt-relaxed-constexpr>")
