#include "ir/intrinsics.h"

#include <gtest/gtest.h>

namespace weft::ir {
namespace {

TEST(Intrinsics, ReverseCoordinates) {
  const Expr map = address(make_buffer("map", DType::f16, {}, Scope::tensor_map), {});
  const CudaCall text = cuda_call(call("tma_prefetch", DType::boolean, {map, 1, 2}), {"&map", "row", "column"});
  EXPECT_EQ(text.expression, "weft_tma_prefetch_2(&map, row, column)");
  EXPECT_EQ(text.definition, R"(__device__ __forceinline__ void weft_tma_prefetch_2(const void* map, int at0, int at1) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%2, %1}];" :  : "l"(map), "r"(at0), "r"(at1) : "memory");
}
)");
}

TEST(Intrinsics, SpellOutRunsOfRegisters) {
  const Expr sum = address(make_buffer("sum", DType::f32, {8}, Scope::registers), {4});
  const Expr descriptor = integer(0, DType::u64);
  const Expr product =
      call("wgmma", DType::boolean,
           {sum, descriptor, descriptor, boolean(true), 8, static_cast<int>(DType::bf16), boolean(true)});
  const CudaCall text = cuda_call(product, {"&sum[4]", "a", "b", "true", "", "", ""});
  EXPECT_EQ(text.expression, "weft_wgmma_8_bf16_1(&sum[4], a, b, true)");
  EXPECT_NE(text.definition.find("m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %5, p, 1, 1, 0, 1;"), std::string::npos);
}

TEST(Intrinsics, KnowTheirDevices) {
  EXPECT_TRUE(find_intrinsic("wgmma")->runs_on(90));
  EXPECT_FALSE(find_intrinsic("wgmma")->runs_on(120));
  EXPECT_FALSE(find_intrinsic("sync_threads")->runs_on(0));
  EXPECT_TRUE(find_intrinsic("prefetch")->runs_on(0));
  EXPECT_EQ(find_intrinsic("printf"), nullptr);
}

}  // namespace
}  // namespace weft::ir
