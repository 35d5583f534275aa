#include "platform/stack.hpp"

#include <link.h>
#include <unwind.h>

#include <span>

namespace tenure::detail {

CodeRange segment_of(const void* address) noexcept {
  struct Search {
    std::uintptr_t address;
    CodeRange found;
  } search{reinterpret_cast<std::uintptr_t>(address), {}};
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* data) {
    auto& search = *static_cast<Search*>(data);
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const std::uintptr_t begin = library->dlpi_addr + segment.p_vaddr;
      if (segment.p_type != PT_LOAD || search.address - begin >= segment.p_memsz) continue;
      search.found = {begin, begin + segment.p_memsz};
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.found;
}

bool is_on_the_stack(CodeRange range) noexcept {
  struct Search {
    CodeRange range;
    bool found;
  } search{range, false};
  const auto visit = [](_Unwind_Context* frame, void* data) {
    auto& search = *static_cast<Search*>(data);
    const std::uintptr_t address = _Unwind_GetIP(frame);
    search.found = address >= search.range.begin && address < search.range.end;
    return search.found ? _URC_NORMAL_STOP : _URC_NO_REASON;
  };
  _Unwind_Backtrace(visit, &search);
  return search.found;
}

}  // namespace tenure::detail
