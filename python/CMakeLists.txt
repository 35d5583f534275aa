find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/tenure)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core FREE_THREADED NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
get_target_property(nanobind_library _core LINK_LIBRARIES)
target_include_directories(_core PRIVATE .)
target_compile_options(_core PRIVATE -fno-plt)
# See Note [Exit] in bindings/base/interpreter.hpp.
target_link_options(_core PRIVATE LINKER:--wrap=__gxx_personality_v0)
target_link_libraries(_core PRIVATE tenure_internals)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
# So that nanobind's accessors, of a few instructions each, are inlined.
set_target_properties(_core ${nanobind_library} PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ${can_optimise_across_files})
tenure_precompile(_core <nanobind/nanobind.h>)
tenure_unite(_core)

# With these links the build folder is a complete package: put it on PYTHONPATH.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tenure tenure/*)
list(REMOVE_ITEM entries __pycache__)
file(MAKE_DIRECTORY ${package})
file(GLOB built_earlier ${package}/*)
foreach(path ${built_earlier})
  if(IS_SYMLINK ${path} AND NOT EXISTS ${path})
    file(REMOVE ${path})
  endif()
endforeach()
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tenure/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

nanobind_add_stub(stub MODULE tenure._core INCLUDE_PRIVATE OUTPUT ${package}/_core.pyi PYTHON_PATH ${PROJECT_BINARY_DIR}
  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt DEPENDS _core stub_patterns.txt)

install(TARGETS _core LIBRARY DESTINATION .)
install(FILES ${package}/_core.pyi DESTINATION .)
