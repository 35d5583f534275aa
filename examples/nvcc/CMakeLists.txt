# cmake -S examples/nvcc -B build/nvcc -Dtenure_DIR="$(tenure cmake-dir)" && cmake --build build/nvcc
cmake_minimum_required(VERSION 3.24)
project(squares LANGUAGES CXX CUDA)

find_package(tenure REQUIRED)

add_executable(squares squares.cu)
target_link_libraries(squares PRIVATE tenure::tenure)
