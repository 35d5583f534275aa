#include "base/file.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/text.hpp"

namespace tenure::detail {

std::string read_file(const std::string& path) {
  const auto failure = [&](int code) {
    return std::system_error(code, std::generic_category(), cat("cannot read '", path, "'"));
  };
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) throw failure(errno);
  std::string bytes;
  std::array<char, 16384> piece{};
  while (std::feof(file) == 0 && std::ferror(file) == 0)
    bytes.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file));
  const int code = std::ferror(file) != 0 ? errno : 0;
  std::fclose(file);
  if (code != 0) throw failure(code);
  return bytes;
}

}  // namespace tenure::detail
