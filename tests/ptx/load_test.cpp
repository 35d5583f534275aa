#include "fixture.hpp"

namespace sim::ptx::test {
namespace {

constexpr auto kMalformed = LoadError::Kind::malformed;
constexpr auto kUnsupported = LoadError::Kind::unsupported;

struct Case {
  std::string_view text;
  std::string_view message;
};

std::string module(std::string_view text) { return std::string(kHeader).append(text); }

TEST(Load, DescribesKernels) {
  const auto loaded = Module::load(module(R"(
    .shared .align 4 .b8 common[100];
    .shared .align 4 .b8 unused[4000];
    .func helper() { .reg .b32 a; ld.shared.u32 a, [common]; }
    .entry first(.param .u8 a, .param .u64 .ptr .global .align 1 b, .param .align 4 .b8 c[10])
    .maxntid 16, 8 .minnctapersm 2 .reqnctapercluster 2, 2 {
      .shared .f64 own[2];
      .local .align 4 .b8 depot[40];
      st.shared.f64 [own], 1.5;
      call helper;
    }
    .entry second .reqntid 64 {})"));
  EXPECT_EQ(loaded->target(), 90);
  ASSERT_EQ(loaded->kernels().size(), 2U);
  const KernelInfo& first = loaded->kernels()[0];
  EXPECT_EQ(first.name, "first");
  ASSERT_EQ(first.parameters.size(), 3U);
  EXPECT_EQ(first.parameters[1].offset, 8U);
  EXPECT_EQ(first.parameters[2].size, 10U);
  EXPECT_EQ(first.parameter_bytes, 26U);
  EXPECT_EQ(first.static_shared_bytes, 120U);
  EXPECT_EQ(first.local_bytes, 40U);
  EXPECT_EQ(first.max_threads, 128U);
  EXPECT_EQ(first.required_cluster, (Dim3{2, 2, 1}));
  EXPECT_EQ(loaded->kernels()[1].required_block, (Dim3{64, 1, 1}));
  EXPECT_EQ(loaded->kernels()[1].static_shared_bytes, 0U);
}

TEST(Load, InitializesVariablesWithEachOthersAddresses) {
  const auto loaded = Module::load(module(R"(
    .const .align 16 .u16 numbers[4] = {1, -2};
    .global .attribute(.managed) .u64 pointer = generic(numbers)+2;
    .global .u8 bytes[] = {0xFF00(generic(pointer)), 9};)"));
  const auto variables = loaded->variables();
  ASSERT_EQ(variables.size(), 3U);
  EXPECT_TRUE(variables[0].constant && !variables[0].managed && variables[1].managed);
  EXPECT_EQ(variables[0].alignment, 16U);
  const std::uint64_t addresses[] = {0x1000, 0x3400, 0x5000};
  const std::uint64_t expected[] = {0xFFFE'0001, 0x1002, 0xFFFF'FFFF'FFFF'0934};
  for (std::size_t i = 0; i < 3; ++i) {
    std::uint64_t storage = UINT64_MAX;
    loaded->initialize(i, std::as_writable_bytes(std::span(&storage, 1)).first(variables[i].size), addresses);
    EXPECT_EQ(storage, expected[i]);
  }
}

TEST(Load, AcceptsAnyEncodingOfCommentsAndLineEnds) {
  Device device;
  EXPECT_TRUE(ran(device.run("\xEF\xBB\xBF// gr\xC3\xBC\xC3\x9F\r\n" +
                             kernel("/* \xFF\r\n */ st.u32 [%rd0], 3;\r\n") + '\0')));
  EXPECT_EQ(device.memory[0], 3U);
  EXPECT_TRUE(refused(kernel("/*\r\n*/\r\n?"), kMalformed, 8, "expected an instruction"));
}

TEST(Load, AcceptsDebugDirectives) {
  Device device;
  EXPECT_TRUE(ran(device.run(kernel(
      ".loc 1 2 3, function_name $L0, inlined_at 1 5 3\n.pragma \"nounroll\";\nst.u32 [%rd0], 3;",
      ".file 1 \"C:\\\\caf\xC3\xA9.cu\", 0, 0\n.section .debug_str { $L0: .b8 95,0 .b32 .debug_loc+4 }"))));
  EXPECT_EQ(device.memory[0], 3U);
}

TEST(Load, RefusesWhatItCannotRunByName) {
  const Case cases[] = {
      {"mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%rd1}, {%rd2};", "m8n8k4.row.col.f64.f64.f64.f64'"},
      {"mma.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32 {%r1};", "'mma.sync.aligned.m16n8k32"},
      {"mma.sync.aligned.m16n8k16.col.row.f32.f16.f16.f32 {%r1};", "'mma.sync.aligned.m16n8k16.col"},
      {"wgmma.fence.sync.aligned;", "'wgmma.fence.sync.aligned' (asynchronous tensor cores)"},
      {"tex.1d.v4.f32.s32 {%r1, %r2, %r3, %r4}, [%rd0, {%r0}];", "'tex.1d.v4.f32.s32' (textures"},
      {"cp.async.bulk.tensor.1d.shared::cluster.global [%r1], [%rd0, {%r0}];", "(TMA)"},
      {"frobnicate.b32 %r1;", "'frobnicate.b32'"},
      {"add.quickly.s32 %r1, %r1, %r1;", "'.quickly'"},
      {"add.s32.s32 %r1, %r1, %r1;", "'add.s32.s32'"},
      {"add.s8 %r1, %r1, %r1;", "'add.s8'"},
      {"add.rz.f16x2 %r1, %r1, %r1;", "'.rz'"},
      {"ld.v16.b32 {%r1, %r2}, [%rd0];", "'.v16'"},
      {"cvt.f32.f64 %r1, %rd1;", "'cvt.f32.f64'"},
      {"mov.u32 %r1, %pm0;", "'%pm0'"},
      {"vadd4.u32.u32.u32 %r1.b0, %r2, %r3, %r4;", "'%r1.b0'"},
      {".reg .v2 .f32 v;", "vector register"},
  };
  for (const auto& [text, message] : cases)
    EXPECT_TRUE(refused(kernel(text), kUnsupported, 6, message)) << text;
  EXPECT_TRUE(refused(module(".global .texref t;"), kUnsupported, 4, "'.texref'"));
  EXPECT_TRUE(refused(".version 9.0\n.target sm_90\n.address_size 32", kUnsupported, 3, ".address_size 64"));
}

TEST(Load, RefusesOnlyTheKernelsThatCanReachWhatItCannotRun) {
  const auto loaded = Module::load(kernel("st.u32 [%rd0], 3;", R"(
    .extern .func cudaLaunchDeviceV2();
    .func bad() { bra end; { .reg .b32 x; suld.b.1d.b32.trap {x}, [x, {x}]; } end: ret; }
    .func between() { call bad; }
    .global .u64 pointer = bad;
    .entry direct() { call between; }
    .entry indirect() { .reg .b64 f; p: .callprototype _ (); ld.global.u64 f, [pointer]; call f, p; }
    .entry launches() { call cudaLaunchDeviceV2; })"));
  Device device;
  const std::string_view causes[] = {"line 6: unsupported instruction 'suld", "'suld",
                                     "line 11: unsupported function 'cudaLaunchDeviceV2'"};
  for (std::size_t i = 0; i < 3; ++i)
    EXPECT_TRUE(faulted(device.run(*loaded, {.kernel = i}), Fault::Kind::illegal_instruction, causes[i]));
  EXPECT_TRUE(ran(device.run(*loaded, {.kernel = 3})));
  EXPECT_EQ(device.memory[0], 3U);
}

TEST(Load, SuppliesTheDeviceRuntimesGridSynchronization) {
  const std::string sync =
      "{ .param .b32 n, r; .param .b64 h; call (h), cudaCGGetIntrinsicHandle, (n); "
      "call (r), cudaCGSynchronize, (h, n); } ";
  const std::string ptx =
      kernel("red.add.u32 [%rd0], 1; " + sync + "ld.u32 %r1, [%rd0]; " + sync + "red.add.u32 [%rd0], %r1;",
             ".extern .func (.param .b64 h) cudaCGGetIntrinsicHandle(.param .b32 s); "
             ".extern .func (.param .b32 r) cudaCGSynchronize(.param .b64 h, .param .b32 f);");
  for (const auto& loaded : {Module::load(ptx), Module::load_linked(ptx)}) {
    Device device;
    EXPECT_TRUE(ran(device.run(*loaded, {.grid = {2, 1, 2}, .block = {5, 8, 1}, .cooperative = true})));
    EXPECT_EQ(device.memory[0], 160U + 160 * 160);
    EXPECT_TRUE(faulted(device.run(*loaded), Fault::Kind::trap, "trap"));
  }
}

TEST(Load, RefusesExternalNamesWhereTheyAreUsed) {
  constexpr std::string_view kDeclarations =
      ".extern .func elsewhere(); .extern .func vprintf(); .extern .global .u32 far;";
  EXPECT_NO_THROW(Module::load(kernel("", kDeclarations)));
  EXPECT_TRUE(refused(kernel("call elsewhere;", kDeclarations), kUnsupported, 6, "'elsewhere'"));
  EXPECT_TRUE(refused(kernel("mov.u64 %rd1, elsewhere;", kDeclarations), kUnsupported, 6, "'elsewhere'"));
  EXPECT_TRUE(refused(kernel("call vprintf;", kDeclarations), kUnsupported, 6, "'vprintf'"));
  EXPECT_TRUE(refused(kernel("ld.global.u32 %r1, [far];", kDeclarations), kUnsupported, 6, "'far'"));
}

TEST(Load, LinkedModulesPreferDefinitionsThatAreNotWeak) {
  const auto module = [](const std::string& linkage, const std::string& value) {
    return std::string(kHeader) + linkage + " .global .u32 v = " + value + "; " + linkage +
           " .func (.param .u32 r) f() { st.param.u32 [r], " + value + "; }\n";
  };
  const std::string user = kernel(
      "{ .param .u32 r; call (r), f; ld.param.u32 %r1, [r]; } ld.global.u32 %r2, [v]; st.u32 [%rd0], %r1;",
      ".extern .global .u32 v; .extern .func (.param .u32 r) f();");
  const std::string all = user + module(".weak", "1") + module(".visible", "2") + module(".weak", "3");
  const auto linked = Module::load_linked(all);
  ASSERT_EQ(linked->variables().size(), 1);
  const std::array addresses{Device::kAddress};
  std::array<std::byte, 4> value{};
  linked->initialize(0, value, addresses);
  Device device;
  EXPECT_TRUE(ran(device.run(*linked, {.variables = addresses})));
  EXPECT_EQ(value[0], std::byte{2});
  EXPECT_EQ(device.memory[0], 2);
  EXPECT_THROW(Module::load(all), LoadError);
  EXPECT_THROW(Module::load_linked(user), LoadError);
}

TEST(Load, AModuleReadsAConstantThatALaterOneDefines) {
  const std::string user = kernel("ld.const.u32 %r1, [c]; st.u32 [%rd0+4], %r1;", ".extern .const .u32 c;");
  Device device;
  device.memory[0] = 5;
  EXPECT_TRUE(ran(device.run(*Module::load_linked(user + module(".visible .const .u32 c;")))));
  EXPECT_EQ(device.memory[1], 5U);
}

TEST(Load, ReportsMalformedStatementsWithTheirLine) {
  const Case cases[] = {
      {"add.s32 %r1, %r2;", "too few operands"},
      {"add.s32 %r1, %r2, %r3, %r4;", "too many operands"},
      {"add.s32 %r1, %r2, %r9;", "unknown name '%r9'"},
      {"add.s64 %r1, %rd1, 1;", "wrong type: '%r1'"},
      {"add.s32 1, %r1, 1;", "a number where a name belongs"},
      {"add.s32 %r1, [%r1], 1;", "wrong form in operand 2"},
      {"add.s32 %r1 %r1;", "expected ';'"},
      {"add.f32 %r1, %r1, 1;", "expected a floating-point value"},
      {"mov.u32 %r1, 99999999999999999999;", "bad number"},
      {"mov.b32 %r1, 0f123;", "bad number"},
      {"mov.b64 {%r1, %r2, %r3}, %rd1;", "such a vector"},
      {"@%r1 ret;", "no predicate"},
      {"ld.v2.u32 {%r1}, [%rd0];", "wrong length"},
      {"ld.shared.u32 %r1, [memory];", "wrong state space"},
      {"bra nowhere;", "unknown label 'nowhere'"},
      {"{ inner: } bra inner;", "unknown label 'inner'"},
      {"a: a:", "defined twice"},
      {".reg .b32 x, x;", "declared twice"},
      {"call k;", "doesn't match the declaration"},
      {".local .align 3 .b8 x[4];", "power of two"},
      {"/* open", "never ends"},
      {"\x01", "stray byte 1"},
  };
  for (const auto& [text, message] : cases)
    EXPECT_TRUE(refused(kernel(text), kMalformed, 6, message)) << text;
}

TEST(Load, ReportsMalformedModulesWithTheirLine) {
  const Case cases[] = {
      {".entry k() {", "the text ends"},
      {".entry k() {} .entry k() {}", "defined twice"},
      {".func f(.param .b32 a); .func f(.param .b64 a) {}", "other parameters"},
      {".global .u32 x[1] = {1, 2};", "too many initial values"},
      {".global .u32 x[];", "has no size"},
      {".global .u64 x = y;", "unknown name 'y'"},
      {".file 1 \"open\\", "never ends"},
  };
  for (const auto& [text, message] : cases)
    EXPECT_TRUE(refused(module(text), kMalformed, 4, message)) << text;
  EXPECT_TRUE(refused("", kMalformed, 1, "'.version'"));
  EXPECT_TRUE(refused(".version 9", kMalformed, 1, "a version"));
}

TEST(Load, AllocatesNothingForSizesThatAreOnlyDeclared) {
  EXPECT_TRUE(ran(Device().run(kernel(".reg .b64 %many<4000000000>; mov.b64 %many3999999999, 1;"))));
  EXPECT_EQ(Module::load(module(".global .b8 x[1000000000000] = {1};"))->variables()[0].size, 1000000000000U);
  EXPECT_TRUE(refused(module(".global .b64 x[4294967296][4294967296];"), kMalformed, 4,
                      "expected an integer from 0"));
  EXPECT_TRUE(refused(module(".entry k(.param .b8 x[1000000]) {}"), kMalformed, 4, "32764 bytes"));
  EXPECT_TRUE(refused(kernel(".local .b8 x[4000000000];"), kMalformed, 6, "local memory"));
  EXPECT_TRUE(refused(kernel(".shared .b8 x[4000000000]; mov.u32 %r1, x;"), kMalformed, 5, "shared memory"));
  EXPECT_TRUE(refused(kernel(std::string(100000, '{')), kUnsupported, 6, "nested too deeply"));
}

}  // namespace
}  // namespace sim::ptx::test
