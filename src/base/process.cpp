#include "base/process.hpp"

namespace tenure::detail {

constinit std::atomic<Phase> g_phase{Phase::running};

}  // namespace tenure::detail
