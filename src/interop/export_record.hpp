// Declares the records and holds behind the functions of export.hpp.
#pragma once

#include "memory/buffer.hpp"

namespace tenure::detail {

// Stands for another library's claim on a buffer.
class Export : public Resource {
 public:
  // The caller holds `memory`.
  Export(BufferImpl& memory, const char* protocol) : Resource(nullptr, Release::plain), protocol_(protocol) {
    keep(memory.whole());
  }
  const char* kind() const noexcept final { return "export"; }
  std::string name() const final { return protocol_; }

 private:
  const char* protocol_;
};

// Finds or makes the record of a stream that another library has named. export.hpp explains `device`.
Hold<StreamImpl> named_stream(CUstream handle, int device);

// Makes `consumer` wait for the work, in a DriverScope, and returns true if any of that is pending. `verb`
// says in an error what the order is for.
bool order_after(const Uses& uses, StreamImpl& consumer, const char* verb = "export");

// Does what hand_over() of export.hpp does, for a resolved stream that the caller holds.
bool hand_over(const Buffer& memory, StreamImpl& consumer);

}  // namespace tenure::detail
