#include "tenure/program.hpp"

#include <atomic>
#include <mutex>

#include "base/interpreter.hpp"
#include "base/spin_lock.hpp"
#include "compiler/caching.hpp"
#include "compiler/debug_source.hpp"
#include "compiler/nvjitlink.hpp"
#include "compiler/nvrtc.hpp"
#include "compiler/nvvm.hpp"
#include "lifetime/access.hpp"

namespace tenure {

using namespace detail;

namespace {

std::unique_ptr<Compiler> make_compiler(const Source& source) {
  if (source.type == SourceType::ptx) return make_ptx_compiler(source);
  return source.type == SourceType::nvvm ? make_nvvm_compiler(source) : make_nvrtc_compiler(source);
}

class ProgramImpl final : public Resource {
 public:
  explicit ProgramImpl(Source given) : Resource(nullptr, Release::plain), source(std::move(given)) {
    const GilRelease gil_release;
    first = make_compiler(source);
    save_debug_source(source);
  }

  const char* kind() const noexcept override { return "Program"; }
  std::string name() const override { return source.options.name; }

  // Each compilation has a compiler to itself, so that compilations share no lock and no state.
  Compiled compile(CodeType target, const std::vector<std::string>& names) {
    const GilRelease gil_release;
    Compiled result = first_is_used_.exchange(true) ? make_compiler(source)->compile(target, names)
                                                    : first->compile(target, names);
    const std::lock_guard lock(status_lock_);
    pch_status_ = result.pch_status;
    return result;
  }

  std::optional<PchStatus> pch_status() const {
    const std::lock_guard lock(status_lock_);
    return pch_status_;
  }

  const Source source;
  std::unique_ptr<Compiler> first;

 private:
  void release() override { first.reset(); }

  std::atomic<bool> first_is_used_{false};
  mutable SpinLock status_lock_;
  std::optional<PchStatus> pch_status_;
};

}  // namespace

Program::Program(std::string source, SourceType type, ProgramOptions options) {
  Access::adopt(*this, make<ProgramImpl>(make_source(std::move(source), type, std::move(options))));
}

ObjectCode Program::compile(CodeType target, const CompileOptions& options) const {
  const auto self = acquire<ProgramImpl>(*this);
  self->source.require_target(target);
  const std::vector<std::string>& names = options.name_expressions;
  for (const std::string& name : names) refuse_nul(name, "a name expression");
  const auto compile = [&] { return self->compile(target, names); };
  Compiled result = options.cache != nullptr
                        ? compile_through(*options.cache, self->source, target, names, compile)
                        : compile();
  if (options.log != nullptr) *options.log = std::move(result.log);
  return {target, std::move(result.code), {self->name(), std::move(result.symbols), std::move(result.ptx)}};
}

CompilerBackend Program::backend() const { return acquire<ProgramImpl>(*this)->first->backend(); }
std::optional<PchStatus> Program::pch_status() const { return peek<ProgramImpl>(*this).pch_status(); }
void* Program::handle() const {
  const auto self = acquire<ProgramImpl>(*this);
  const GilRelease gil_release;
  return self->first->handle();
}

}  // namespace tenure
