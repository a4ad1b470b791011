# The double is written against NVIDIA's headers, so it is only built where they are.
find_path(FIRESTEEL_CUDA_HEADERS cublasLt.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
find_path(FIRESTEEL_CUDNN_HEADERS cudnn.h HINTS ${FIRESTEEL_CUDA_HEADERS})
if(NOT FIRESTEEL_CUDA_HEADERS OR NOT FIRESTEEL_CUDNN_HEADERS)
  message(STATUS "Without the headers of CUDA 13 and cuDNN, tests/python/gpu skips most tests.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_double SHARED ${sources})
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(cuda_double PRIVATE ..)
target_include_directories(cuda_double SYSTEM PRIVATE
  ${FIRESTEEL_CUDA_HEADERS} ${FIRESTEEL_CUDNN_HEADERS})
target_compile_options(cuda_double PRIVATE -O1)
target_link_libraries(cuda_double PRIVATE ptx_emulator firesteel_gpu)
target_precompile_headers(cuda_double REUSE_FROM standard_headers)
# A process without PyTorch opens the libraries by these names.
add_custom_command(TARGET cuda_double POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 libcublasLt.so.13
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 libcudnn.so.9)
