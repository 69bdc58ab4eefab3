# Through cmake-js this builds the addon. With CMake alone it builds the native tests and the benchmark.
cmake_minimum_required(VERSION 3.18)
project(rekindle CXX)

set(REKINDLE_CUDA OFF CACHE STRING "ON builds the CUDA back end, and EMULATED runs it on the CPU for tests")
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
  add_library(rekindle SHARED ${addon_sources} ${CMAKE_JS_SRC})
  set_target_properties(rekindle PROPERTIES PREFIX "" SUFFIX ".node")
  target_include_directories(rekindle SYSTEM PRIVATE ${CMAKE_JS_INC})
  target_compile_definitions(rekindle PRIVATE NAPI_CPP_EXCEPTIONS NODE_ADDON_API_CPP_EXCEPTIONS_ALL)
  target_link_libraries(rekindle PRIVATE rekindle_devices ${CMAKE_JS_LIB})
endif()

if(EXISTS ${CMAKE_SOURCE_DIR}/native/test/tests.cmake)
  include(native/test/tests.cmake)
endif()
