add_library(tenure_bench MODULE native.cpp batching.cpp growth.cpp)
target_link_libraries(tenure_bench PRIVATE tenure cuda_header Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(tenure_bench PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
