file(GLOB ptx_sources CONFIGURE_DEPENDS ptx/*.cpp)
file(GLOB_RECURSE driver_sources CONFIGURE_DEPENDS driver/*.cpp)

add_library(tenure_ptx STATIC ${ptx_sources})
target_include_directories(tenure_ptx PUBLIC .)
set_target_properties(tenure_ptx PROPERTIES CXX_VISIBILITY_PRESET hidden)
# Kernels choose their own rounding and fusing. Every test runs on the engine, so even a Dev build optimises it.
target_compile_options(tenure_ptx PRIVATE -frounding-math -ffp-contract=off $<$<CONFIG:Dev>:-O1>)

add_library(tenure_sim SHARED ${driver_sources})
target_link_libraries(tenure_sim PRIVATE tenure_ptx cuda_header Threads::Threads ${CMAKE_DL_LIBS})
# Under the driver's name, it stands in for the driver once it is loaded. Its own calls must stay its own beside
# a real driver, and its threads outlive any dlclose.
set_target_properties(tenure_sim PROPERTIES NO_SONAME ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_options(tenure_sim PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-Bsymbolic LINKER:-z,nodelete)
# It gives the macros of entry_points.def another meaning.
set_source_files_properties(driver/exports.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
install(TARGETS tenure_sim LIBRARY DESTINATION lib)
if(TENURE_SANITIZE)
  # A C caller may pass any int as an enum, and gets an error for it.
  target_compile_options(tenure_sim PRIVATE -fno-sanitize=enum)
endif()

# What `tenure run --sim` adds. It has a folder of its own, since a libcuda.so.1 beside the runtime would hide
# the real driver from every program that searches there.
add_library(tenure_sim_compilers SHARED preload/compiler.cpp preload/interpose.cpp)
target_include_directories(tenure_sim_compilers PRIVATE .)
target_link_libraries(tenure_sim_compilers PRIVATE nvrtc_header nvjitlink_header ${CMAKE_DL_LIBS})
target_compile_definitions(tenure_sim_compilers PRIVATE NVJITLINK_NO_INLINE)
target_link_options(tenure_sim_compilers PRIVATE LINKER:-Bsymbolic)
set_target_properties(tenure_sim_compilers PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
set_source_files_properties(preload/interpose.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

add_library(tenure_sim_so MODULE preload/forwarder.cpp)
add_library(tenure_sim_so_1 MODULE preload/forwarder.cpp)
set_target_properties(tenure_sim_so_1 PROPERTIES SUFFIX .so.1)
foreach(target tenure_sim_so tenure_sim_so_1)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME cuda BUILD_RPATH $ORIGIN/.. INSTALL_RPATH $ORIGIN/..)
  target_link_options(${target} PRIVATE LINKER:-soname,libcuda.so.1 LINKER:--filter,$<TARGET_FILE_NAME:tenure_sim>)
endforeach()

set(companions tenure_sim_compilers tenure_sim_so tenure_sim_so_1)
set_target_properties(${companions} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/simulator)
add_dependencies(tenure_sim ${companions})
install(TARGETS ${companions} LIBRARY DESTINATION lib/simulator)
