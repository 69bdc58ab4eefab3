# Through cmake-js this builds the addon. With CMake alone it builds the native tests and the benchmark.
cmake_minimum_required(VERSION 3.18)
project(rekindle CXX)

set(REKINDLE_CUDA OFF CACHE STRING "ON builds the CUDA back end, and EMULATED runs it on the CPU for tests")
option(REKINDLE_PORTABLE "Leaves out the tuned CPU kernels, which take much of the build time" OFF)
set(REKINDLE_KERNEL_MACROS "" CACHE STRING "Leaves out some of them: see native/device/cpu/built_sets.h")
option(REKINDLE_UNITY "Compiles each top folder of native/ as one file, which is quicker from scratch" OFF)
set(REKINDLE_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(Threads REQUIRED)

# A multiply-add that the compiler fuses in one loop and not in another would make the bits depend on the batch.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-Wall;-Wextra;-Wno-missing-field-initializers>")
if(REKINDLE_PORTABLE)
  add_compile_definitions(REKINDLE_PORTABLE)
endif()
if(REKINDLE_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${REKINDLE_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${REKINDLE_SANITIZE})
endif()
include_directories(native)

# binding.gyp reads the same list.
file(STRINGS native/sources.txt core_sources)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS native/sources.txt)
add_library(rekindle_core STATIC ${core_sources})
target_link_libraries(rekindle_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Most of a file's time goes on the standard library, which one unit parses and instantiates once.
set_target_properties(rekindle_core PROPERTIES UNITY_BUILD ${REKINDLE_UNITY} UNITY_BUILD_MODE GROUP)
foreach(source ${core_sources})
  if(source MATCHES "^native/device/cpu/(.*/|kernel_sets)")
    set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS "${REKINDLE_KERNEL_MACROS}")
  elseif(NOT source MATCHES "^native/device/cuda/" AND source MATCHES "^native/([a-z]+)/")
    # Kernels stay apart, since they compile shared headers for an instruction set of their own.
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
  endif()
endforeach()

# The one file that knows which back ends were built.
add_library(rekindle_devices STATIC native/device/open_device.cpp)
target_link_libraries(rekindle_devices PUBLIC rekindle_core)
if(REKINDLE_CUDA STREQUAL "EMULATED")
  include(native/test/cuda/emulator.cmake)
elseif(REKINDLE_CUDA)
  include(native/device/cuda/cuda.cmake)
endif()
if(REKINDLE_CUDA)
  target_link_libraries(rekindle_devices PUBLIC rekindle_cuda rekindle_core)
  target_compile_definitions(rekindle_devices PRIVATE REKINDLE_WITH_CUDA)
endif()

if(CMAKE_JS_VERSION)
  file(GLOB addon_sources CONFIGURE_DEPENDS native/addon/*.cpp)
  # As a library of its own, it need not wait for the others under make.
  add_library(rekindle_addon OBJECT ${addon_sources})
  set_target_properties(rekindle_addon PROPERTIES UNITY_BUILD ${REKINDLE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(rekindle_addon SYSTEM PRIVATE ${CMAKE_JS_INC})
  target_compile_definitions(rekindle_addon PRIVATE NAPI_CPP_EXCEPTIONS NODE_ADDON_API_CPP_EXCEPTIONS_ALL)
  # Its time goes on calls into Node.
  target_compile_options(rekindle_addon PRIVATE -O1)
  add_library(rekindle SHARED ${CMAKE_JS_SRC})
  set_target_properties(rekindle PROPERTIES PREFIX "" SUFFIX ".node")
  target_link_libraries(rekindle PRIVATE rekindle_addon rekindle_devices ${CMAKE_JS_LIB})
endif()

if(EXISTS ${CMAKE_SOURCE_DIR}/native/test/tests.cmake)
  include(native/test/tests.cmake)
endif()
