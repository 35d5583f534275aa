#pragma once

#include <string>

namespace tenure::detail {

// Throws a std::system_error that names the path.
std::string read_file(const std::string& path);

}  // namespace tenure::detail
