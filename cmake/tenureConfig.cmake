# What find_package(tenure) reads. It defines the target tenure::tenure.

# The target asks for C++20, in .cu files too. nvcc has had that since 12.0, but CMake knows its flag only from
# 3.25.2 on.
if(CMAKE_VERSION VERSION_LESS 3.25.2 AND NOT DEFINED CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/tenureTargets.cmake")
