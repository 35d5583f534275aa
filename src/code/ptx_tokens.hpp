#pragma once

#include <algorithm>
#include <cctype>
#include <string_view>

namespace tenure::detail {

// Words, such as `ld.param.u64`, `.entry` and `%rd1`, and single other characters. Skips comments and
// strings.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) {}

  // Empty at the end.
  std::string_view next() {
    while (!rest_.empty()) {
      if (rest_.starts_with("//")) {
        skip_past("\n", 2);
      } else if (rest_.starts_with("/*")) {
        skip_past("*/", 2);
      } else if (rest_.starts_with('"')) {
        skip_past("\"", 1);
      } else if (std::isspace(static_cast<unsigned char>(rest_[0])) != 0) {
        rest_.remove_prefix(1);
      } else {
        const auto length = std::ranges::find_if_not(rest_, in_word) - rest_.begin();
        const std::string_view token = rest_.substr(0, std::max<std::size_t>(length, 1));
        rest_.remove_prefix(token.size());
        return token;
      }
    }
    return {};
  }

 private:
  static bool in_word(unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '$' || c == '%' || c == '.';
  }

  void skip_past(std::string_view end, std::size_t from) {
    const std::size_t at = rest_.find(end, from);
    rest_.remove_prefix(at == std::string_view::npos ? rest_.size() : at + end.size());
  }

  std::string_view rest_;
};

}  // namespace tenure::detail
