#include <filesystem>

#include "base/text.hpp"
#include "code/image.hpp"
#include "compiler/nvvm.hpp"
#include "compiler/toolkit.hpp"
#include "rig.hpp"

namespace tenure::test {
namespace {

using Compiling = Rig;

constexpr const char* kCaller = R"(
  __device__ int twice(int);
  template <int N> __global__ void store(int* out) { out[threadIdx.x] = twice(N); })";
constexpr const char* kCallee = "__device__ int twice(int x) { return 2 * x; }";

ObjectCode lto_ir(const char* source, const CompileOptions& options = {}) {
  return Program(source, SourceType::cxx).compile(CodeType::ltoir, options);
}

TEST_F(Compiling, CodeFromEitherCacheLinksAndRuns) {
  const std::string folder = ::testing::TempDir() + detail::cat("tenure-cache-", getpid());
  FileStreamProgramCache on_disk(folder);
  InMemoryProgramCache in_memory;
  for (ProgramCache* cache : std::initializer_list<ProgramCache*>{&on_disk, &in_memory}) {
    const CompileOptions options{.name_expressions = {"store<21>"}, .cache = cache};
    const ObjectCode fresh = lto_ir(kCaller, options);
    EXPECT_EQ(
        cache->get(make_program_cache_key(kCaller, SourceType::cxx, {}, CodeType::ltoir, {{"store<21>"}})),
        fresh.code());
    const Linker linker({lto_ir(kCaller, options), lto_ir(kCallee)}, {.link_time_optimization = true});
    const Kernel kernel = linker.link(CodeType::cubin).get_kernel("store<21>");
    const Buffer out = filled(0);
    EXPECT_THROW(launch(a, config, kernel, 1.5), ArgumentError);
    launch(a, config, kernel, out);
    EXPECT_EQ(read(out), std::set{42});
  }
  std::filesystem::remove_all(folder);
}

TEST_F(Compiling, EachCompilerThrowsItsOwnError) {
  EXPECT_THROW(Program("junk", SourceType::cxx).compile(CodeType::ptx), NvrtcError);
  EXPECT_THROW(Program("junk", SourceType::ptx).compile(CodeType::cubin), LinkError);
  EXPECT_THROW(Program("junk", SourceType::nvvm).compile(CodeType::ptx), NvvmError);
  const Linker linker({lto_ir(kCaller, {.name_expressions = {"store<1>"}})},
                      {.link_time_optimization = true});
  EXPECT_THROW(linker.link(CodeType::cubin), LinkError);
  EXPECT_NE(linker.error_log().find("twice"), std::string::npos);
}

TEST_F(Compiling, NvvmTakesBitcode) {
  const Program program(R"(target triple = "nvptx64-nvidia-cuda"
    target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
    !nvvmir.version = !{!0}
    !0 = !{i32 2, i32 0})",
                        SourceType::nvvm, {.extra_sources = {{"math", detail::read_libdevice()}}});
  EXPECT_TRUE(detail::is_bitcode(program.compile(CodeType::ltoir).code()));
}

TEST(Toolkit, SaysWhereEachCompilerIs) {
  EXPECT_NE(nvjitlink_info().path.find("libnvJitLink"), std::string::npos);
  EXPECT_NE(nvvm_info().path.find("libnvvm"), std::string::npos);
}

TEST(Toolkit, AMissingLibrarySaysWhatToInstall) {
  detail::ToolkitLibrary absent({"absent", "its-wheel", "its-wheel-cu12", "absent/lib"});
  try {
    ADD_FAILURE() << absent.path();
  } catch (const Error& error) {
    EXPECT_NE(
        std::string(error.what()).find("libabsent was not found. Install it with `pip install its-wheel"),
        std::string::npos);
  }
}

}  // namespace
}  // namespace tenure::test
