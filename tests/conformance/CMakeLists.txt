add_library(conformance_support OBJECT support.cpp)
target_link_libraries(conformance_support PUBLIC cuda_header GTest::gtest Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(conformance_support PRIVATE TENURE_SIM_PATH="$<TARGET_FILE:tenure_sim>")

# Passes unchanged on the driver that TENURE_DRIVER names.
add_executable(conformance contexts.cpp streams.cpp waiting.cpp memory.cpp code.cpp capture.cpp graphs.cpp
                           sharing.cpp faults.cpp)
# Does what is undefined on a GPU, or not known to work there, so it always runs on the simulator.
add_executable(simulator_test checker.cpp older.cpp simulator.cpp)

foreach(suite conformance simulator_test)
  target_link_libraries(${suite} PRIVATE conformance_support GTest::gtest_main)
  add_dependencies(${suite} tenure_sim)
  add_test(NAME ${suite} COMMAND ${suite})
endforeach()
