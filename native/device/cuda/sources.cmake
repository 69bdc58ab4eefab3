# The emulator builds the same two lists.
file(GLOB cuda_kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.cu)
file(GLOB cuda_host_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp ${CMAKE_CURRENT_LIST_DIR}/twin/*.cpp)
# Every build has the probe, in rekindle_core.
list(FILTER cuda_host_sources EXCLUDE REGEX "driver_probe\\.cpp$")
