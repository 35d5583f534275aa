// The race checks, as far as they concern streams: the order between launches, copies and fills, and the
// wording of the reports.
#pragma once

#include "driver/memory/allocation.hpp"
#include "ptx/engine.hpp"
#include "ptx/shadow.hpp"

namespace sim {

// One run of a task with the checks on. Such runs take turns, since they share the shadow of memory.
// It is made, used and destroyed without the driver's lock.
class CheckedWork final : public ptx::Work {
 public:
  // `name` must live for good. A kernel also gives its code and its launch.
  CheckedWork(Execution& execution, const char* name, std::shared_ptr<const ptx::Module> code = nullptr,
              const ptx::Launch& launch = {});
  CheckedWork(const CheckedWork&) = delete;
  ~CheckedWork() override { pause(); }

  // For work other than kernels. False once it has reported a race. `new_value` is for a plain write.
  bool access(const ptx::Region& region, std::uint64_t address, std::size_t size, ptx::AccessKind kind,
              const std::byte* new_value = nullptr);

  // The same for a piece of a copy, after which the target is unwritten where the source is.
  bool copy(const ptx::Region& source, std::uint64_t from, const ptx::Region& target, std::uint64_t to,
            std::size_t size);

  std::string name_thread(const ptx::Record& record) override;
  void report(const std::string& finding) override;
  void report(const ptx::Finding& finding, const ptx::Record& access, const std::string& place) override;
  void pause() override;
  void resume() override;

 private:
  Verdict judge(std::uint64_t thread) override;
  void order_after(std::uint64_t thread) override;

  Execution& execution_;
};

// An allocation's shadow, made at its first use and held for the execution. Null with the checks off.
ptx::Shadow* shadow_of(Allocation& allocation, Execution& execution);
// Drops the shadow of a released allocation once the work that was submitted before now has ended.
void retire_shadow(Allocation& allocation);

}  // namespace sim
