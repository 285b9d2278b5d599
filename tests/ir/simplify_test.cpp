#include "ir/simplify.h"

#include <gtest/gtest.h>

#include <random>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace weft::ir {
namespace {

std::string simplest(const Expr& expr) { return to_string(simplify(expr)); }

TEST(Simplify, DropsDigitsThatBoundsDecide) {
  const Expr i = range_variable("i", 100);
  const Expr lane = range_variable("lane", 8);
  EXPECT_EQ(simplest((i * 8 + lane) / 8), "i");
  EXPECT_EQ(simplest((i * 8 + lane) % 64), "lane + i % 8 * 8");
  EXPECT_EQ(simplest(i * 8 + lane < 40), "i < 5");
  EXPECT_EQ(simplest(i * 8 + lane < 800), "true");
  EXPECT_EQ(simplest(minimum(i, 99)), "i");
}

TEST(Simplify, UndoesAReshape) {
  const Expr batch = symbol("batch", {1, 32}, 1);
  const Expr height = symbol("height", {8, 512}, 32);
  const Expr side = simplify((height - 3) / 2 + 1);
  for (const Shape& shape : {Shape{4, 7, 7, 64}, Shape{batch, height, 12, 64}, Shape{batch, side, side, 8}}) {
    const Expr position = range_variable("position", element_count(shape));
    EXPECT_EQ(to_string(flatten(unflatten(position, shape), shape)), "position") << to_string(shape);
    const Indices axes = axes_of(shape);
    EXPECT_EQ(to_string(unflatten(flatten(axes, shape), shape)), "[i0, i1, i2, i3]") << to_string(shape);
  }
}

TEST(Simplify, FindsStrides) {
  const Expr sequence = symbol("sequence", {1, 512}, 128);
  const Indices axes = axes_of({2, 12, sequence, 64});
  const Expr offset = flatten({axes[0], axes[2], 768 + axes[1] * 64 + axes[3]}, {2, sequence, 2304});
  const Affine affine = as_affine(offset, axes).value_or(Affine{0, {}});
  EXPECT_EQ(to_string(affine.base), "768");
  EXPECT_EQ(to_string(affine.strides), "[sequence * 2304, 64, 2304, 1]");
  EXPECT_FALSE(as_affine(axes[1] / 3, axes));
}

class RandomExpressions {
 public:
  Expr index(int depth) {
    if (depth == 0) return pick(3) == 0 ? Expr(pick(21) - 8) : variables[static_cast<size_t>(pick(4))];
    const Expr left = index(depth - 1);
    switch (pick(10)) {
      case 0: return left - index(depth - 1);
      case 1: return left * divisor();
      case 2: return left / divisor();
      case 3: return left % divisor();
      case 4: return binary(pick(2) == 0 ? Op::min : Op::max, left, index(depth - 1));
      case 5:
        return select(binary(static_cast<Op>(static_cast<int>(Op::equal) + pick(4)), left, index(depth - 1)), left,
                      index(0));
      case 6: {
        const Expr base = divisor();
        return left / base % divisor() * base + left % base;
      }
      case 7: return left * divisor() + index(0);
      default: return left + index(depth - 1);
    }
  }

  std::vector<Expr> values() {
    const int size = 1 + pick(6);
    return {size, pick(size), pick(4), pick(size * 4)};
  }

  const Expr extent = symbol("n", {1, 6}, 3);
  const std::vector<Expr> variables = {extent, range_variable("i", extent), range_variable("j", 4),
                                       range_variable("k", extent * 4)};

 private:
  int pick(int count) { return static_cast<int>(random_() % static_cast<unsigned>(count)); }

  Expr divisor() {
    const std::vector<Expr> choices = {2, 3, 4, 4, 8, 12, extent, extent * 4, extent + 1, -2};
    return choices[static_cast<size_t>(pick(10))];
  }

  std::mt19937 random_{7};
};

TEST(Simplify, KeepsTheValueOfRandomExpressions) {
  RandomExpressions random;
  for (int trial = 0; trial < 5000; ++trial) {
    const Expr before = random.index(1 + trial % 4);
    const Expr after = simplify(before);
    for (int sample = 0; sample < 8; ++sample) {
      const std::vector<Expr> values = random.values();
      const int64_t expected = value_of(substitute(before, random.variables, values));
      ASSERT_EQ(value_of(substitute(after, random.variables, values)), expected)
          << to_string(before) << " became " << to_string(after) << " at " << to_string(values);
      ASSERT_TRUE(before->bounds.min <= expected && expected <= before->bounds.max) << to_string(before);
    }
  }
}

}  // namespace
}  // namespace weft::ir
