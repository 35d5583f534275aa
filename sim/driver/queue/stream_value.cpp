// Streams that write a word of memory, or wait for one.
#include <chrono>
#include <thread>

#include "driver/graph/capture.hpp"
#include "driver/memory/checker.hpp"
#include "driver/memory/races.hpp"
#include "driver/memory/transfer.hpp"

using namespace sim;

namespace {

template <class Word>
class ValueTask : public Task {
 public:
  // Without a comparison it writes.
  ValueTask(CUdeviceptr address, Word value, std::optional<unsigned> comparison)
      : address_(address), value_(value), comparison_(comparison) {}

  void run(Execution& execution) const override {
    const Accessor accessor{comparison_ ? "a wait for a value" : "a write of a value",
                            execution.device.ordinal};
    const auto region = reach(execution, accessor, address_, sizeof(Word), !comparison_);
    if (!region) return;
    const std::atomic_ref word(*reinterpret_cast<Word*>(region->host + (address_ - region->begin)));
    const Unlocked unlocked;
    const auto check = [&](ptx::AccessKind kind) {
      if (region->shadow) CheckedWork(execution, accessor.name).access(*region, address_, sizeof(Word), kind);
    };
    if (!comparison_) {
      check(ptx::AccessKind::strong_write);
      return word.store(value_);
    }
    while (!satisfies(word.load()) && !execution.device.halted) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    check(ptx::AccessKind::strong_read);
  }

 private:
  bool satisfies(Word word) const {
    switch (*comparison_) {
      case CU_STREAM_WAIT_VALUE_EQ: return word == value_;
      case CU_STREAM_WAIT_VALUE_AND: return word & value_;
      case CU_STREAM_WAIT_VALUE_NOR: return static_cast<Word>(~(word | value_));
      default: return static_cast<std::make_signed_t<Word>>(word - value_) >= 0;
    }
  }

  CUdeviceptr address_;
  Word value_;
  std::optional<unsigned> comparison_;
};

template <class Word>
void submit_value(CUstream handle, CUdeviceptr address, Word value, unsigned flags, bool waits) {
  const auto stream = working_stream(handle);
  require(!captures(*stream), "the simulator has no nodes for this", CUDA_ERROR_NOT_SUPPORTED);
  require(flags <= (waits ? 3U : 1U) && address % sizeof(Word) == 0,
          "unknown flags, or a misaligned address");
  check_range(address, sizeof(Word));
  submit(*stream,
         std::make_shared<ValueTask<Word>>(address, value, waits ? std::optional(flags) : std::nullopt));
}

}  // namespace

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return api([&] { submit_value(stream, address, value, flags, true); });
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  return api([&] { submit_value(stream, address, value, flags, true); });
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return api([&] { submit_value(stream, address, value, flags, false); });
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  return api([&] { submit_value(stream, address, value, flags, false); });
}
