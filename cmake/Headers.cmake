# Finds the outside headers that we compile against. Nothing of CUDA's is linked: it is all loaded at run time.
# A header comes from a Python distribution where the build's interpreter has it, else from a CUDA toolkit.

find_package(Python 3.10 QUIET COMPONENTS Interpreter)
set(tenure_site_dirs "")
if(Python_Interpreter_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import sys; print(';'.join(filter(None, sys.path)))"
    OUTPUT_VARIABLE tenure_site_dirs OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()

# Defines the interface target `target` for the folder that holds `header`, which `distribution` provides.
# Further arguments are more folders to look in, relative to each place that is searched.
function(tenure_find_header target header distribution)
  find_path(${target}_DIR ${header}
    HINTS ${tenure_site_dirs} ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda
    PATH_SUFFIXES nvidia/cu13/include include nvvm/include ${ARGN})
  if(NOT ${target}_DIR)
    message(FATAL_ERROR "${header} was not found. Install it with: pip install ${distribution}")
  endif()
  add_library(${target} INTERFACE)
  target_include_directories(${target} SYSTEM INTERFACE ${${target}_DIR})
endfunction()

tenure_find_header(cuda_header cuda.h "nvidia-cuda-runtime>=13")
tenure_find_header(dlpack_header dlpack.h apache-tvm-ffi tvm_ffi/include/dlpack torch/include/ATen include/dlpack)
tenure_find_header(nvrtc_header nvrtc.h "nvidia-cuda-nvrtc>=13")
tenure_find_header(nvjitlink_header nvJitLink.h "nvidia-nvjitlink>=13")
tenure_find_header(nvtx_header nvtx3/nvToolsExtCuda.h "nvidia-nvtx>=13" nvidia/nvtx/include)
tenure_find_header(nvvm_header nvvm.h "nvidia-nvvm>=13")
