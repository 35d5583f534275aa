file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tenure SHARED ${sources})
add_library(tenure::tenure ALIAS tenure)
target_compile_features(tenure PUBLIC cxx_std_20)
target_include_directories(tenure
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE .)
target_link_libraries(tenure PRIVATE cuda_header dlpack_header Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(tenure PRIVATE nvrtc_header nvjitlink_header nvtx_header nvvm_header)
# Calls within the library go straight to their targets. Its thread and exit handler outlive any dlclose().
target_compile_options(tenure PRIVATE -fno-semantic-interposition -fno-plt)
target_link_options(tenure PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
set_target_properties(tenure PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
# A launch or an allocation crosses a dozen files in a hundred nanoseconds.
set_target_properties(tenure PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ${can_optimise_across_files})
