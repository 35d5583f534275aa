#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "code/debug_info.hpp"
#include "tenure/data_type.hpp"

namespace tenure::detail {

enum class ParameterKind : std::uint8_t {
  unknown,
  integer,  // Of either sign, which PTX does not tell. It may be a pointer that does not show.
  pointer,
  floating,
  complex,
  aggregate,  // A struct. That is how PTX declares a half or a complex number too.
};

struct RecordedParameter {
  ParameterKind kind = ParameterKind::unknown;
  // A half or a bfloat16, if the code computes with the first bytes of a struct as that and as nothing else.
  DataType used_as{.bits = 0};
};
using RecordedParameters = std::vector<RecordedParameter>;

// What compiled code records of the kinds of its kernels' parameters: in its PTX, which may lie in a fatbin,
// and in that PTX's debug information. It reads the whole code once, so that a lookup reads only one kernel.
class RecordedKinds {
 public:
  // `ptx` is what came with `code`, if anything did, and must outlast this object.
  RecordedKinds(std::string_view ptx, std::string_view code);
  RecordedKinds(const RecordedKinds&) = delete;
  RecordedKinds& operator=(const RecordedKinds&) = delete;

  // The result is empty if the PTX has no such kernel.
  RecordedParameters of(const std::string& symbol) const;

 private:
  std::string unpacked_;                                            // The PTX of a fatbin.
  std::unordered_map<std::string_view, std::string_view> entries_;  // The text after each kernel's name.
  PointerParameters pointers_;
};

}  // namespace tenure::detail
