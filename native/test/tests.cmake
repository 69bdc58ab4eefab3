add_library(rekindle_test_support STATIC native/test/random_model.cpp native/test/goals.cpp)
target_link_libraries(rekindle_test_support PUBLIC rekindle_devices)

file(GLOB test_sources CONFIGURE_DEPENDS native/test/*_test.cpp)
add_executable(rekindle_test native/test/harness.cpp native/test/fake_network.cpp native/test/fake_engine.cpp
                             native/test/random_traffic.cpp ${test_sources})
target_link_libraries(rekindle_test PRIVATE rekindle_test_support)
# The tests' own code is not worth optimising, and that would double their build time.
target_compile_options(rekindle_test PRIVATE -O1)

add_executable(rekindle_bench native/test/bench.cpp)
target_link_libraries(rekindle_bench PRIVATE rekindle_test_support)

if(REKINDLE_CUDA)
  include(native/test/cuda/tests.cmake)
endif()
