# The emulator builds the same two lists.
file(GLOB cuda_kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.cu)
file(GLOB cuda_host_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp ${CMAKE_CURRENT_LIST_DIR}/twin/*.cpp)
# Every build has the probe, the profile and the switches, in rekindle_core.
list(FILTER cuda_host_sources EXCLUDE REGEX "/(driver_probe|profile|switches)\\.cpp$")
# No vector leaves this file, so it does not matter how one is passed. It never serves, so it need not be fast.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/twin/portable.cpp PROPERTIES COMPILE_OPTIONS "-O0;-Wno-psabi")
