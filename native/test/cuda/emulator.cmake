# Defines rekindle_cuda from the back end's own sources, compiled for the CPU. The headers in emulator/include take
# the place of the CUDA runtime's and of the file that holds the inline PTX.
include(${CMAKE_SOURCE_DIR}/native/device/cuda/sources.cmake)
file(GLOB emulator_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/emulator/*.cpp)

foreach(kernel ${cuda_kernel_sources})
  get_filename_component(name ${kernel} NAME_WE)
  set(translated ${CMAKE_BINARY_DIR}/emulated_kernels/${name}.cpp)
  set(script ${CMAKE_CURRENT_LIST_DIR}/emulator/translate.cmake)
  add_custom_command(OUTPUT ${translated} DEPENDS ${kernel} ${script}
                     COMMAND ${CMAKE_COMMAND} -Dfrom=${kernel} -Dto=${translated} -P ${script})
  list(APPEND emulated_kernels ${translated})
endforeach()

add_library(rekindle_cuda STATIC ${emulated_kernels} ${cuda_host_sources} ${emulator_sources})
target_include_directories(rekindle_cuda BEFORE PRIVATE ${CMAKE_CURRENT_LIST_DIR}/emulator/include)
target_compile_options(rekindle_cuda PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
# The back end calls emulator/host.cpp in place of these two functions.
set_source_files_properties(${cuda_host_sources} PROPERTIES COMPILE_DEFINITIONS available_memory=emulated_host_memory)
set_property(SOURCE ${CMAKE_SOURCE_DIR}/native/device/cuda/matrix.cpp APPEND
             PROPERTY COMPILE_DEFINITIONS repack_strip=repack_strip_unless_dry)
# The tests spend their time in these loops, which only vectorise when optimised.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/emulator/collectives.cpp PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(rekindle_cuda PUBLIC rekindle_core)
