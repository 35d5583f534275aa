# The CMake package: find_package(tenure) gives the target tenure::tenure.

include(CMakePackageConfigHelpers)
set(built_package ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/cmake/tenure)
write_basic_package_version_file(${built_package}/tenureConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(${CMAKE_CURRENT_LIST_DIR}/tenureConfig.cmake ${built_package}/tenureConfig.cmake COPYONLY)

install(TARGETS tenure EXPORT tenure LIBRARY DESTINATION lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tenure DESTINATION include)
install(EXPORT tenure NAMESPACE tenure:: FILE tenureTargets.cmake DESTINATION lib/cmake/tenure)
install(FILES ${built_package}/tenureConfig.cmake ${built_package}/tenureConfigVersion.cmake
  DESTINATION lib/cmake/tenure)

# The build folder offers the package in the same place as a wheel does.
export(EXPORT tenure NAMESPACE tenure:: FILE ${built_package}/tenureTargets.cmake)
