// The PTX engine, as the simulated driver sees it. The engine knows nothing of streams or allocations.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace sim::ptx {

class Shadow;
class Work;

using Dim3 = std::array<std::uint32_t, 3>;

constexpr std::uint64_t volume(const Dim3& shape) { return std::uint64_t{shape[0]} * shape[1] * shape[2]; }

constexpr Dim3 unflatten(std::uint64_t index, const Dim3& shape) {
  if (index < shape[0]) return {static_cast<std::uint32_t>(index), 0, 0};
  return {static_cast<std::uint32_t>(index % shape[0]),
          static_cast<std::uint32_t>(index / shape[0] % shape[1]),
          static_cast<std::uint32_t>(index / shape[0] / shape[1])};
}

// PTX that is malformed, or that uses something outside its functions that the engine cannot run. The message
// has the line and the name.
class LoadError : public std::runtime_error {
 public:
  enum class Kind { malformed, unsupported };
  LoadError(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

struct Parameter {
  std::size_t offset = 0;
  std::size_t size = 0;
};

struct KernelInfo {
  std::string name;
  std::string source_name;  // For reports.
  std::vector<Parameter> parameters;
  std::size_t parameter_bytes = 0;
  std::size_t static_shared_bytes = 0;
  std::size_t local_bytes = 0;
  std::uint32_t max_threads = 0;  // From .maxntid; 0 without one.
  Dim3 required_block{};          // From .reqntid; zeros without one.
  Dim3 required_cluster{};        // From .reqnctapercluster; zeros without one.
  // Why the kernel cannot be launched: it can reach something that the engine cannot run. Empty if it can be.
  std::string refusal;
};

// A __device__, __constant__ or __managed__ variable. The driver gives each its own allocation.
struct Variable {
  std::string name;
  std::size_t size = 0;
  std::size_t alignment = 1;
  bool constant = false;
  bool managed = false;
};

// Device addresses [begin, end), stored at `host`.
struct Region {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::byte* host = nullptr;
  Shadow* shadow = nullptr;  // Its allocation's, with the race checks on.
};

// What a running kernel asks of the driver. Called only on the thread that called Module::run.
class Machine {
 public:
  virtual ~Machine() = default;
  // The allocation around an access, or nothing where it is illegal. A region stays usable, for that kind of
  // access, until the launch ends or frees it, so the engine asks about once per allocation.
  virtual std::optional<Region> resolve(std::uint64_t address, std::size_t size, bool write) = 0;
  // malloc and free. The one gives zero where the heap is full, the other false where the free is illegal.
  virtual std::uint64_t allocate(std::size_t size) = 0;
  virtual bool free(std::uint64_t address) = 0;
  virtual void print(std::string_view text) = 0;
  // False where the handle is not one of the running graph's.
  virtual bool set_conditional(std::uint64_t handle, std::uint32_t value) = 0;
  // Asked every few thousand instructions. True ends the launch.
  virtual bool cancelled() = 0;

  Work* checked_work = nullptr;  // Turns the race checks on.
  std::uint32_t line = 0;        // The line of PTX that is calling resolve or free.
};

struct Launch {
  std::size_t kernel = 0;  // Index into Module::kernels().
  Dim3 grid{1, 1, 1};
  Dim3 block{1, 1, 1};
  Dim3 cluster{};  // Zeros where the launch has no clusters.
  std::size_t dynamic_shared_bytes = 0;
  bool cooperative = false;
  std::span<const std::byte> parameters;
  std::span<const std::uint64_t> variables;  // The device address of each of Module::variables().
};

struct Fault {
  enum class Kind {
    illegal_address,
    misaligned_address,
    illegal_instruction,
    trap,
    assertion,
    deadlock,
    cancelled
  };
  Kind kind;
  std::string message;  // Names the line, the block and the thread.
};

// Decoded PTX. Immutable, so any number of threads may run it at once.
class Module {
 public:
  // Throws LoadError.
  static std::shared_ptr<const Module> load(std::string_view ptx);
  // The same for one module after another, which see each other's visible names as if they had been linked.
  static std::shared_ptr<const Module> load_linked(std::string_view modules);

  virtual ~Module() = default;
  virtual std::span<const KernelInfo> kernels() const = 0;
  virtual std::span<const Variable> variables() const = 0;
  // The architecture that .target names, such as 90.
  virtual int target() const = 0;
  // Writes a variable's initial value, which may hold the addresses of the others.
  virtual void initialize(std::size_t variable, std::span<std::byte> storage,
                          std::span<const std::uint64_t> addresses) const = 0;
  // The CUDA source behind a line of PTX, such as "k.cu:2". Empty without line information.
  virtual std::string source_line(std::uint32_t line) const = 0;
  // A thread's place in the code and in the grid, for a report.
  virtual std::string name_thread(std::uint32_t line, const Dim3& block, const Dim3& thread) const = 0;
  // Runs the whole grid on the calling thread.
  virtual std::optional<Fault> run(const Launch& launch, Machine& machine) const = 0;
};

}  // namespace sim::ptx
