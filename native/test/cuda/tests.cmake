# Adds the CUDA back end's own tests to rekindle_test. Those in emulated/ need the emulator's controls.
file(GLOB cuda_tests CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*_test.cpp)
target_sources(rekindle_test PRIVATE ${cuda_tests})
target_compile_definitions(rekindle_test PRIVATE REKINDLE_WITH_CUDA)
target_compile_definitions(rekindle_bench PRIVATE REKINDLE_WITH_CUDA)
if(REKINDLE_CUDA STREQUAL "EMULATED")
  add_library(rekindle_dry STATIC ${CMAKE_CURRENT_LIST_DIR}/emulated/dry_run.cpp)
  target_include_directories(rekindle_dry BEFORE PRIVATE ${CMAKE_CURRENT_LIST_DIR}/emulator/include)
  target_link_libraries(rekindle_dry PUBLIC rekindle_test_support)
  add_executable(rekindle_dry_run ${CMAKE_CURRENT_LIST_DIR}/emulated/dry_main.cpp)
  target_include_directories(rekindle_dry_run PRIVATE ${CMAKE_CURRENT_LIST_DIR}/emulator/include)
  target_link_libraries(rekindle_dry_run PRIVATE rekindle_dry)

  file(GLOB emulated_tests CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/emulated/*_test.cpp)
  target_sources(rekindle_test PRIVATE ${emulated_tests})
  target_link_libraries(rekindle_test PRIVATE rekindle_dry)
  set_source_files_properties(${emulated_tests} ${CMAKE_CURRENT_LIST_DIR}/twin_test.cpp
                              PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_LIST_DIR}/emulator/include)
endif()
