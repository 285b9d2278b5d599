#include "compiler/output_tile.h"

#include "project/models.h"
#include "support/file.h"

namespace weft::project {
namespace {

TEST(OutputTile, FollowsTheStoresOfATemplateWithoutTaskMappings) {
  const TemporaryFolder folder;
  write_file(folder / "plain.weft", R"(
kernel plain(a: in T[B, M, K], b: in U[B, K, N], c: out f32[B, M, N]) for matmul on cuda {
  launch grid(M / 2) block(32)
  for i in range(ceil_div(N, 16)) {
    let m = 2 * block.x + thread / 16
    let n = 16 * i + 15 - thread % 16
    var sum: f32 = 0.0
    for k in range(K) { sum += a[0, m, k] * b[0, k, n] }
    if n != 1 { c[0, m, n] = sum }
  }
})");
  Document document;
  document.settings.dimensions["batch"] = onnx::Extent::fixed(8);
  document.settings.plugins = {folder / "plain.weft"};
  const auto tile = output_tile(*compile_for(perceptron(), document, typical_gpu("sm_90")), 0, {"plain"});
  ASSERT_TRUE(tile);
  ASSERT_EQ(tile->shape, (std::vector<int64_t>{2, 47}));
  EXPECT_EQ(tile->owners[0], 15);
  EXPECT_EQ(tile->owners[1], 13);
  EXPECT_EQ(tile->owners[47 + 46], 16);
}

TEST(OutputTile, KnowsTheWarpThatAShuffleNames) {
  const TemporaryFolder folder;
  write_file(folder / "second.weft", R"(
kernel second(a: in T[B, M, K], b: in U[B, K, N], c: out f32[B, M, N]) for matmul on cuda {
  launch grid(M, N / 16) block(96)
  let warp = shuffle(i32(thread), 0) / 32
  if warp == 1 and thread % 32 < 16 {
    let n = 16 * block.y + thread % 16
    var sum: f32 = 0.0
    for k in range(K) { sum += a[0, block.x, k] * b[0, k, n] }
    c[0, block.x, n] = sum
  }
})");
  Document document;
  document.settings.plugins = {folder / "second.weft"};
  const auto tile = output_tile(*compile_for(perceptron(), document, typical_gpu("sm_90")), 0, {"second"});
  ASSERT_TRUE(tile);
  ASSERT_EQ(tile->owners.size(), 16U);
  EXPECT_EQ(tile->owners[0], 32);
  EXPECT_EQ(tile->owners[15], 47);
}

}  // namespace
}  // namespace weft::project
