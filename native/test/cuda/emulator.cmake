# Defines rekindle_cuda from the back end's own sources, compiled for the CPU. The headers in emulator/include take
# the place of the CUDA runtime's and of the file that holds the inline PTX.
include(${CMAKE_SOURCE_DIR}/native/device/cuda/sources.cmake)
file(GLOB emulator_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/emulator/*.cpp)

# CMake would pass over a .cu file, so each is included by a .cpp file.
foreach(kernel ${cuda_kernel_sources})
  get_filename_component(name ${kernel} NAME_WE)
  set(wrapper ${CMAKE_BINARY_DIR}/emulated_kernels/${name}.cpp)
  file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"${kernel}\"\n")
  list(APPEND emulated_kernels ${wrapper})
endforeach()

add_library(rekindle_cuda STATIC ${emulated_kernels} ${cuda_host_sources} ${emulator_sources})
target_include_directories(rekindle_cuda BEFORE PRIVATE ${CMAKE_CURRENT_LIST_DIR}/emulator/include)
target_compile_options(rekindle_cuda PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
# GCC 12 misses the use of a static array by a generic lambda.
set_source_files_properties(${emulated_kernels} PROPERTIES COMPILE_OPTIONS -Wno-unused-but-set-variable)
# The tests spend their time in these loops, which only vectorise when optimised.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/emulator/collectives.cpp PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(rekindle_cuda PUBLIC rekindle_core)
