# Adds the CUDA back end's own tests to rekindle_test. Those in emulated/ need the emulator's controls.
file(GLOB cuda_tests CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*_test.cpp)
target_sources(rekindle_test PRIVATE ${cuda_tests})
target_compile_definitions(rekindle_bench PRIVATE REKINDLE_WITH_CUDA)
if(REKINDLE_CUDA STREQUAL "EMULATED")
  file(GLOB emulated_tests CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/emulated/*_test.cpp)
  target_sources(rekindle_test PRIVATE ${emulated_tests})
  set_source_files_properties(${emulated_tests} PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_LIST_DIR}/emulator/include)
endif()
