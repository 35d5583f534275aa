// Damaged PTX is refused with a line, or else runs to an end or a fault. Sanitized builds see the rest.
// TENURE_MUTATIONS=1000000 makes this a fuzzer, and --gtest_random_seed varies it.
#include <cstdlib>
#include <random>

#include "fixture.hpp"

namespace sim::ptx::test {
namespace {

constexpr std::string_view kDeclarations = R"(
  .extern .func ( .param .b32 r ) vprintf ( .param .b64 a , .param .b64 b ) ;
  .extern .shared .align 16 .b8 dynamic [ ] ;
  .func ( .param .b32 out ) f ( .param .align 4 .b8 in [ 8 ] ) {
    .reg .b32 x ; ld.param.b32 x , [ in + 4 ] ; st.param.b32 [ out ] , x ; ret ; }
  .const .u64 table [ 2 ] = { f , generic ( table ) + 8 } ;
  .global .u8 bytes [ ] = { 0xFF00 ( table ) , 37 } ;)";

constexpr std::string_view kStatements[] = {
    R"(.shared .u64 s [ 4 ] ; st.shared.v2.u32 [ s + 8 ] , { %r0 , 1 } ; bar.sync 0 ;
       ld.u16 %r1 , [ dynamic ] ;)",
    ".local .b32 l [ 2 ] ; cvta.local.u64 %rd1 , l ; atom.global.cas.b32 %r1 , [ %rd0 ] , 0 , %r0 ;",
    "{ .param .b8 a [ 8 ] ; .param .b32 r ; call.uni ( r ) , f , ( a ) ; ld.param.u32 %r1 , [ r ] ; }",
    R"({ .param .b64 a , b ; .param .b32 r ; st.param.b64 [ a ] , %rd0 ;
       call ( r ) , vprintf , ( a , b ) ; })",
    "t : .branchtargets A , B ; brx.idx 1 , t ; A : bra A ; B : @ ! %p1 ret ;",
    "setp.lt.and.s32 %p1 | %p2 , %r0 , -5 , ! %p3 ; selp.f32 %r1 , 0f3F800000 , 1e-3 , %p1 ;",
    R"(shfl.sync.up.b32 %r1 | %p1 , %r0 , 1 , 0 , -1 ; vote.sync.ballot.b32 %r2 , %p1 , -1 ;
       bar.red.popc.u32 %r1 , 1 , %p1 ;)",
    R"(mad.hi.cc.s64 %rd1 , %rd0 , -1 , 3 ; div.s32 %r1 , 0x80000000 , -1 ;
       bfe.s64 %rd2 , %rd1 , 63 , 200 ;)",
    R"(cvt.rzi.s64.f32 %rd1 , 0f7F800000 ; cvt.rn.satfinite.e4m3x2.f32 %r1 , %r2 , 1.5 ;
       fma.rn.bf16x2 %r1 , %r0 , %r1 , %r2 ;)",
    R"({ .reg .b128 w ; mov.b128 w , { %rd0 , 1 } ; atom.exch.b128 w , [ %rd0 ] , w ;
       mov.b64 { %r1 , _ } , %rd0 ; })",
    R"(mbarrier.init.shared.b64 [ dynamic ] , 40 ;
       cp.async.ca.shared.global [ dynamic + 16 ] , [ %rd0 ] , 16 , 3 ;)",
    R"(mbarrier.init.shared.b64 [ dynamic ] , 1 ;
       cp.async.bulk.global.shared::cta.bulk_group [ %rd0 ] , [ dynamic ] , 16 ;
       cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes
       [ dynamic + 16 ] , [ %rd0 ] , 32 , [ dynamic ] ;)",
    R"(alloca.u64 %rd1 , 24 , 16 ; ld.const.u64 %rd2 , [ table ] ; mapa.u64 %rd3 , %rd1 , 1 ;
       mov.u32 %r1 , %clock ;)",
    R"(setp.lt.u32 %p1 , %r0 , 32 ; @ %p1 ldmatrix.sync.aligned.m8n8.x2.shared.b16 { %r1 , %r2 } , [ dynamic ] ;
       @ %p1 mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 { %r1 , %r2 } , { %r1 , %r2 } , { %r0 } , { 0 , 0 } ;
       @ %p1 wmma.load.a.sync.aligned.col.m8n32k16.s8 { %r3 } , [ %rd0 ] , 16 ;)",
};

// Words, and within opcodes the modifiers, which are what a mutation moves about.
std::vector<std::string_view> split(std::string_view text) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    pieces.push_back(text.substr(0, text.find_first_of(" .", text.find_first_not_of(' ') + 1)));
    text.remove_prefix(pieces.back().size());
  }
  return pieces;
}

std::string mutate(std::string_view text, std::span<const std::string_view> donors, std::mt19937& random) {
  std::vector<std::string_view> pieces = split(text);
  for (unsigned edits = 1 + random() % 2; edits > 0; --edits) {
    const auto place = pieces.begin() + random() % pieces.size();
    const std::string_view donor = donors[random() % donors.size()];
    switch (random() % 4) {
      case 0: *place = place->substr(0, random() % 3); break;
      case 1: pieces.insert(place, donor); break;
      default: *place = donor;
    }
  }
  std::string result;
  for (std::string_view piece : pieces) result += piece;
  if (!result.empty() && random() % 16 == 0) result[random() % result.size()] = static_cast<char>(random());
  return result;
}

std::optional<Fault> run_mutant(const std::string& ptx) {
  const auto module = Module::load(ptx);
  if (module->kernels().empty()) return std::nullopt;
  if (const std::string& refusal = module->kernels()[0].refusal; !refusal.empty())
    throw LoadError(LoadError::Kind::unsupported, refusal);
  Device device;
  device.on_check = [] { return true; };
  return device.run(*module, {.block = {40, 1, 1}, .dynamic_shared_bytes = 64});
}

TEST(Mutation, DamagedTextIsRefusedWithALineOrRuns) {
  std::string all =
      std::string(kDeclarations) + " 4294967295 -9223372036854775808 18446744073709551615 64 .v8 .pred .b8";
  for (std::string_view statement : kStatements) {
    ASSERT_TRUE(ran(run_mutant(kernel(statement, kDeclarations)))) << statement;
    all.append(" ").append(statement);
  }
  const std::vector<std::string_view> donors = split(all);
  const char* setting = std::getenv("TENURE_MUTATIONS");
  const long count = setting ? std::strtol(setting, nullptr, 10) : 3000;
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  long loaded = 0;
  for (long i = 0; i < count; ++i) {
    const std::string_view statement = kStatements[random() % std::size(kStatements)];
    const std::string ptx = i % 4 == 0 ? kernel(statement, mutate(kDeclarations, donors, random))
                                       : kernel(mutate(statement, donors, random), kDeclarations);
    try {
      run_mutant(ptx);
      ++loaded;
    } catch (const LoadError& error) {
      ASSERT_TRUE(std::string_view(error.what()).starts_with("PTX line ")) << ptx;
    }
  }
  EXPECT_GT(loaded, count / 100);
  EXPECT_LT(loaded, count / 2);
}

}  // namespace
}  // namespace sim::ptx::test
