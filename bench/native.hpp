// What the loops in C and C++ share. Python calls them through ctypes, in the process that runs the other
// contenders.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <span>
#include <stdexcept>
#include <string>

#include "tenure/tenure.hpp"

#define BENCH_STRING(name) #name
// A function of the driver that Tenure has loaded, called directly.
#define DRIVER(function) bench::driver_function<decltype(&(function))>(BENCH_STRING(function))

namespace bench {

inline void check(CUresult code) {
  if (code != CUDA_SUCCESS) throw std::runtime_error("the driver returned error " + std::to_string(code));
}

template <class Pointer>
Pointer driver_function(const char* name) {
  static void* const library = dlopen(tenure::driver_info().path.c_str(), RTLD_NOW);
  void* address = dlsym(library, name);
  if (address == nullptr) throw std::runtime_error(std::string("the driver has no ") + name);
  return reinterpret_cast<Pointer>(address);
}

// What each exported function returns: null, or the text of an error, which lasts until the next error.
using Error = const char*;

// An exception that reached ctypes would end the process, and the other contenders' rounds with it.
template <class Action>
Error error_of(Action action) {
  static std::string text;
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    text = error.what();
    return text.c_str();
  }
}

// bench/kernels.cu, once bench_open has run.
const tenure::ObjectCode& code();

// It is work.py's Launch.
struct Launch {
  int kernel;
  unsigned block;
  int out, x, y;
  float a;
  int n;
};
using Launches = std::span<const Launch>;

void launch_in_cpp(Launches launches, const tenure::Stream& stream);

}  // namespace bench
