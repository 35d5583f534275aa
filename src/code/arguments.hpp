#pragma once

#include <span>
#include <string>

#include "code/address_arguments.hpp"
#include "code/kernel.hpp"
#include "tenure/argument.hpp"

namespace tenure::detail {

// Arguments, checked against a kernel's parameters, and converted to them.
// Up to 4 KiB need no allocation. Throws, too, if the kernel or an object among the arguments is closed.
class PackedArguments {
 public:
  PackedArguments(KernelImpl& kernel, std::span<const Argument> arguments);
  PackedArguments(const PackedArguments&) = delete;
  PackedArguments& operator=(const PackedArguments&) = delete;

  // The kernel, then the objects among its arguments, then the buffers that they point into.
  std::span<Resource* const> operands() const noexcept { return {operands_.data(), operands_.size()}; }
  // A pointer to each value. The driver lays them out, since the layout depends on the device.
  void** pointers() noexcept { return pointers_.data(); }
  // The bytes that those point into.
  std::span<const std::byte> values() const noexcept {
    return {bytes_.data(), bytes_.size() - sizeof(std::uint64_t)};
  }

 private:
  AddressedBuffers addressed_;
  SmallVector<Resource*, 33> operands_;
  SmallVector<void*, 32> pointers_;
  SmallVector<std::byte, 4096 + sizeof(std::uint64_t)> bytes_;
};

// "argument 2 of kernel 'saxpy' takes a float", for the argument at `index`, which counts from zero.
std::string describe_parameter(const KernelImpl& kernel, std::size_t index);
[[noreturn]] void throw_wrong_count(const KernelImpl& kernel, std::size_t given);

}  // namespace tenure::detail
