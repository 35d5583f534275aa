file(GLOB ptx_sources CONFIGURE_DEPENDS ptx/*.cpp)
file(GLOB_RECURSE driver_sources CONFIGURE_DEPENDS driver/*.cpp)

add_library(tenure_ptx STATIC ${ptx_sources})
target_include_directories(tenure_ptx PUBLIC .)
set_target_properties(tenure_ptx PROPERTIES CXX_VISIBILITY_PRESET hidden)
# Kernels choose their own rounding and fusing. Every test runs on the engine, so even a Dev build optimises it.
target_compile_options(tenure_ptx PRIVATE -frounding-math -ffp-contract=off $<$<CONFIG:Dev>:-O1>)

add_library(tenure_sim SHARED ${driver_sources})
target_link_libraries(tenure_sim PRIVATE tenure_ptx cuda_header Threads::Threads)
# Under the driver's name, it stands in for the driver once it is loaded. Its own calls must stay its own beside
# a real driver, and its threads outlive any dlclose.
set_target_properties(tenure_sim PROPERTIES NO_SONAME ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_options(tenure_sim PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-Bsymbolic LINKER:-z,nodelete)
install(TARGETS tenure_sim LIBRARY DESTINATION lib)
if(TENURE_SANITIZE)
  # A C caller may pass any int as an enum, and gets an error for it.
  target_compile_options(tenure_sim PRIVATE -fno-sanitize=enum)
endif()
