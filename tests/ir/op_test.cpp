#include "ir/op.h"

#include <gtest/gtest.h>

#include <cmath>

#include "ir/expr.h"
#include "support/half.h"

namespace weft::ir {
namespace {

TEST(Op, DividesIntegersAsDocumented) {
  const auto result = [](Op op, int64_t x, int64_t y) {
    return binary(op, integer(x, DType::i32), integer(y, DType::i32)).as_integer();
  };
  EXPECT_EQ(result(Op::div, -7, 2), -3);
  EXPECT_EQ(result(Op::rem, -7, 2), -1);
  EXPECT_EQ(result(Op::floor_div, -7, 2), -4);
  EXPECT_EQ(result(Op::floor_mod, 7, -2), -1);
  EXPECT_EQ(result(Op::div, 7, 0), 0);
  EXPECT_EQ(result(Op::div, INT32_MIN, -1), INT32_MIN);
}

TEST(Op, CastsSaturateFloatsAndWrapIntegers) {
  EXPECT_EQ(cast(DType::i8, real(300.5)).as_integer(), 127);
  EXPECT_EQ(cast(DType::u8, real(-3)).as_integer(), 0);
  EXPECT_EQ(cast(DType::i32, real(NAN)).as_integer(), 0);
  EXPECT_EQ(cast(DType::i8, integer(200, DType::i32)).as_integer(), -56);
}

TEST(Op, ExtremesKeepNaN) {
  EXPECT_TRUE(std::isnan(maximum(real(NAN), real(1))->value.real));
  EXPECT_TRUE(std::isnan(minimum(real(1), real(NAN))->value.real));
}

TEST(Half, EveryValueSurvivesARoundTripAndHalvesGoToEven) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const float value = from_f16(static_cast<uint16_t>(bits));
    ASSERT_EQ(to_f16(value), std::isnan(value) ? (bits & 0x8000) | 0x7E00 : bits);
  }
  EXPECT_EQ(from_f16(0x0001), 0x1p-24F);
  EXPECT_EQ(from_f16(to_f16(2049)), 2048);
  EXPECT_EQ(from_f16(to_f16(2051)), 2052);
  EXPECT_EQ(from_f16(to_f16(65519)), 65504);
  EXPECT_EQ(from_f16(to_f16(65520)), INFINITY);
  EXPECT_EQ(from_bf16(to_bf16(257)), 256);
}

}  // namespace
}  // namespace weft::ir
