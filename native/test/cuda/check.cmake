# Builds, checks and times the CUDA back end on this machine's GPU, with no Node and no network:
#   cmake -P native/test/cuda/check.cmake
cmake_minimum_required(VERSION 3.19)

get_filename_component(root ${CMAKE_CURRENT_LIST_DIR}/../../.. ABSOLUTE)
set(folder ${root}/.cache/cuda/card)

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ECHO STDOUT COMMAND_ERROR_IS_FATAL ANY)
endfunction()

find_program(nvcc nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(DEFINED ENV{CUDACXX})
  set(nvcc $ENV{CUDACXX})
elseif(NOT nvcc)
  message(FATAL_ERROR "nvcc was not found: install the CUDA toolkit 12.0 or later, and put it on the PATH")
endif()
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
run(${CMAKE_COMMAND} -S ${root} -B ${folder} -DREKINDLE_CUDA=ON -DREKINDLE_PORTABLE=ON -DCMAKE_CUDA_COMPILER=${nvcc})
run(${CMAKE_COMMAND} --build ${folder} --parallel ${cores} --target rekindle_test rekindle_bench)

# First, since with no usable card it says why in one line.
run(${folder}/rekindle_bench --device cuda --shape tiny --depths 256)
run(${folder}/rekindle_test --device cuda)
run(${folder}/rekindle_bench --device cuda --shape llama-8b)
# The goals load 18 GB of weights. A smaller card says so, and the checks go on.
execute_process(COMMAND ${folder}/rekindle_bench --device cuda --goals full --steps 64 COMMAND_ECHO STDOUT
                RESULT_VARIABLE status ERROR_VARIABLE error ECHO_ERROR_VARIABLE)
if(NOT status EQUAL 0 AND NOT error MATCHES "does not fit in memory")
  message(FATAL_ERROR "the benchmark of the goals failed")
endif()

get_filename_component(tools ${nvcc} DIRECTORY)
find_program(sanitizer compute-sanitizer HINTS ${tools})
if(NOT sanitizer)
  message(FATAL_ERROR "the tests passed, but compute-sanitizer was not found: put the toolkit's on the PATH")
endif()
foreach(tool memcheck racecheck synccheck)
  run(${sanitizer} --tool ${tool} --error-exitcode 1 ${folder}/rekindle_test --device cuda device_ cuda_)
endforeach()
