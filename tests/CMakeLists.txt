# The tests' own code gains nothing from the optimiser, which would double the time to build it.
add_compile_options($<$<CONFIG:Release>:-O0>)
include(${PROJECT_SOURCE_DIR}/cmake/GoogleTest.cmake)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    tenure_precompile(${target} <gtest/gtest.h>)
    tenure_unite(${target})
  endforeach()
endforeach()
