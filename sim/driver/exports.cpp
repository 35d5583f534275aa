// Exports the older and the per-thread names, for programs that link with the driver or use dlsym.
#include <type_traits>

#include "driver/entry_points.hpp"

using namespace sim;

// An indirect function can stand for any function without repeating its parameters. The dynamic loader calls
// its resolver, perhaps before a sanitizer has started.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EXPORT_AS(id, symbol, function)                                                                  \
  extern "C" [[gnu::no_sanitize("address", "thread")]] std::decay_t<decltype(function)> resolve_##id() { \
    return function;                                                                                     \
  }                                                                                                      \
  extern "C" [[gnu::visibility("default"), gnu::ifunc("resolve_" #id)]]                                  \
  std::remove_pointer_t<decltype(resolve_##id())>                                                        \
      export_##id __asm__(symbol);
#define EXPORT_NUMBERED(id, symbol, function) EXPORT_AS(id, symbol, function)
#define EXPORT(symbol, function) EXPORT_NUMBERED(__COUNTER__, symbol, function)
#define QUOTE(symbol) #symbol

#define ENTRY(name, version)
#define STREAM_ENTRY(name, version) EXPORT(QUOTE(name) "_ptsz", per_thread_form<name>)
#define BLOCKING_ENTRY(name, version) EXPORT(QUOTE(name) "_ptds", per_thread_form<name>)
#define VARIANT(name, suffix, version)
#define STREAM_VARIANT(name, suffix, version) EXPORT(#name #suffix "_ptsz", per_thread_form<name##suffix>)
#define OLDER(name, suffix, version, function) EXPORT(#name suffix, older::function)
#define STREAM_OLDER(name, suffix, version, function) \
  EXPORT(#name suffix, older::function) EXPORT(#name suffix "_ptsz", per_thread_form<older::function>)
#define ALIAS(name) EXPORT(#name, name)
#define STREAM_ALIAS(name) EXPORT(#name, name) EXPORT(#name "_ptsz", per_thread_form<name>)
// NOLINTEND(bugprone-macro-parentheses)

#include "driver/entry_points.def"
