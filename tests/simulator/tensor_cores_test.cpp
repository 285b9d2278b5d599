#include "simulator/harness.h"

namespace weft::simulator {
namespace {

/// `a` times the transpose of `b`, or times `b` itself.
std::vector<float> product(const Tensor& a, const Tensor& b, bool is_b_by_columns = true) {
  const int64_t depth = a.shape[1];
  const int64_t columns = std::ssize(b.values) / depth;
  std::vector<float> c(a.shape[0] * columns);
  for (int64_t i = 0; i < std::ssize(c); ++i) {
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t column = i % columns;
      c[i] += a.values[i / columns * depth + k] * b.values[is_b_by_columns ? column * depth + k : k * columns + column];
    }
  }
  return c;
}

// A pipeline of two stages, with a producer warp.
const char* const pipeline = R"(let swizzle = 128
let width = swizzle / 2
fn descriptor(address, leading) {
  let mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3
  return u64(address / 16) | u64(leading / 16) << 16 | u64(swizzle / 2) << 32 | u64(mode) << 62
}
kernel product(a: in strided T[M, K], b: in strided T[P, Q], c: out f32[M, N]) for matmul on cuda {
  launch grid(1) block(160)
  let transposed = P == K
  let a_map = tiled_map(a, [64, width], swizzle)
  let b_map = tiled_map(b, [transposed ? width : N, width], swizzle)
  shared a_tiles: T[2, 64 * width] align 1024
  shared b_tiles: T[2, N * width] align 1024
  shared full: u64[2]
  shared empty: u64[2]
  if thread < 2 { barrier_init(&full[thread], 1); barrier_init(&empty[thread], 1) }
  sync_threads()
  launch_next()
  let steps = ceil_div(K, width)
  if thread == 128 {
    wait_for_inputs()
    for step in range(steps) {
      let stage = step % 2
      barrier_wait(&empty[stage], (step / 2 + 1) % 2)
      barrier_expect(&full[stage], (64 + N) * swizzle)
      tma_load(&a_tiles[stage, 0], a_map, &full[stage], 0, step * width)
      if transposed {
        for n in range(N / width) {
          tma_load(&b_tiles[stage, n * width * width], b_map, &full[stage], step * width, n * width)
        }
      } else {
        tma_load(&b_tiles[stage, 0], b_map, &full[stage], 0, step * width)
      }
    }
  } else if thread < 128 {
    register sum: f32[N / 2]
    for step in range(steps) {
      let stage = step % 2
      barrier_wait(&full[stage], step / 2 % 2)
      wgmma_fence()
      for k in range(width / 16) {
        let b_tile = descriptor(&b_tiles[stage, transposed ? k * 16 * width : k * 16], width * swizzle)
        wgmma(&sum[0], descriptor(&a_tiles[stage, k * 16], 16), b_tile, step + k > 0, N, T, transposed)
      }
      wgmma_commit()
      wgmma_wait(1)
      if step > 0 and thread == 0 { barrier_arrive(&empty[1 - stage]) }
    }
    wgmma_wait(0)
    for i in range(N / 2) {
      let row = thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8
      if row < M { c[row, i / 4 * 8 + thread % 4 * 2 + i % 2] = sum[i] }
    }
  }
})";

std::vector<Tensor> matrices(DType type = DType::f16, bool is_b_by_columns = true) {
  return {random_tensor(type, {61, 296}),
          is_b_by_columns ? random_tensor(type, {128, 296}) : random_tensor(type, {296, 128}),
          output_tensor({61, 128})};
}

TEST(Wgmma, MultipliesUnderEverySwizzle) {
  for (const std::string swizzle : {"32", "64", "128"}) {
    for (const bool is_b_by_columns : {true, false}) {
      const std::vector<Tensor> operands = matrices(swizzle == "64" ? DType::bf16 : DType::f16, is_b_by_columns);
      EXPECT_EQ(run_script(edited(pipeline, "let swizzle = 128", "let swizzle = " + swizzle), operands),
                product(operands[0], operands[1], is_b_by_columns))
          << swizzle << ' ' << is_b_by_columns;
    }
  }
}

TEST(Wgmma, MismatchedSwizzleGivesOtherNumbers) {
  const std::vector<Tensor> operands = matrices();
  EXPECT_NE(run_script(edited(pipeline, "[64, width], swizzle", "[64, width], 0"), operands),
            product(operands[0], operands[1]));
}

TEST(Wgmma, EveryWaitIsNeeded) {
  const auto without = [](std::string_view text) { return edited(pipeline, text); };
  EXPECT_TRUE(faults(without("sync_threads()"), matrices(), {"may not be initialised"}));
  EXPECT_TRUE(faults(without("wait_for_inputs()"), matrices(), {"test.weft:26", "before wait_for_inputs"}));
  EXPECT_TRUE(faults(without("barrier_wait(&empty[stage], (step / 2 + 1) % 2)"), matrices(), {"a wait is missing"}));
  EXPECT_TRUE(
      faults(without("barrier_wait(&full[stage], step / 2 % 2)"), matrices(), {"test.weft:43", "`a_tiles[0]`"}));
  EXPECT_TRUE(faults(without("wgmma_fence()"), matrices(), {"a wgmma_fence must come before"}));
  EXPECT_TRUE(faults(without("wgmma_commit()"), matrices(), {"race: this copy into"}));
  EXPECT_TRUE(faults(without("wgmma_wait(1)"), matrices(), {"test.weft:26", "the wgmma at test.weft:43"}));
  EXPECT_TRUE(faults(without("wgmma_wait(0)"), matrices(), {"test.weft:52", "may still be using `sum[0]`"}));
}

TEST(Wgmma, WrongCountsAndPhasesFail) {
  EXPECT_TRUE(faults(edited(pipeline, "(64 + N) * swizzle", "64 * swizzle"), matrices(), {"race", "`b_tiles[0]`"}));
  EXPECT_TRUE(faults(edited(pipeline, "(64 + N) * swizzle", "(65 + N) * swizzle"), matrices(),
                     {"deadlock", "phase 0 of `full[0]` lacks 0 arrivals and 128 bytes"}));
  EXPECT_TRUE(faults(edited(pipeline, "step / 2 % 2)", "0)"), matrices(), {"race"}));
}

TEST(Tma, KeepsTheDriversLimits) {
  EXPECT_TRUE(faults(edited(pipeline, "[64, width], swizzle", "[64, 128], swizzle"), matrices(), {"as wide as"}));
  EXPECT_TRUE(faults(edited(pipeline, "[64, width], swizzle", "[64, 4], 0"), matrices(), {"a multiple of 16 bytes"}));
  EXPECT_TRUE(faults(edited(pipeline, "tma_load(&a_tiles[stage, 0]", "tma_load(&a_tiles[stage, 8]"), matrices(),
                     {"misaligned"}));
  EXPECT_TRUE(faults(pipeline,
                     {random_tensor(DType::f16, {61, 20}), random_tensor(DType::f16, {128, 20}), matrices()[2]},
                     {"strides must be multiples of 16"}));
}

// The fragments of A and B that `mma` takes; those of A also suit `wgmma_registers`.
const char* const fragments =
    R"(kernel product(a: in strided T[64, K], b: in strided T[16, K], c: out f32[64, 16]) for matmul on cuda {
  launch grid(1) block(128)
  shared a_tile: T[64, K]
  shared b_tile: T[2, 16, K / 2]
  let lane = thread % 32
  copy_async(&a_tile[thread / 2, thread % 2 * K / 2], &a[thread / 2, thread % 2 * K / 2], 16)
  if thread < 32 { copy_async(&b_tile[lane / 16, lane % 16, 0], &b[lane % 16, lane / 16 * K / 2], 16) }
  copy_commit()
  copy_wait(0)
  fence_async()
  sync_threads()
  register sum: f32[8]
  register left: u32[4]
  register right: u32[4]
  for i in range(8) { sum[i] = 0.0 }
  load_matrices(&left[0], &a_tile[thread / 32 * 16 + lane % 16, lane / 16 * K / 2])
  load_matrices(&right[0], &b_tile[lane / 8 % 2, lane / 16 * 8 + lane % 8, 0])
  for n in range(2) { mma(&sum[4 * n], &left[0], &right[2 * n], T) }
  for i in range(8) { c[thread / 32 * 16 + lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2] = sum[i] }
})";

std::vector<Tensor> small_matrices(DType type) {
  const int64_t depth = 32 / size_of(type);
  return {random_tensor(type, {64, depth}), random_tensor(type, {16, depth}), output_tensor({64, 16})};
}

TEST(Mma, MultipliesFragments) {
  for (const DType type : {DType::f16, DType::bf16, DType::f32}) {
    const std::vector<Tensor> operands = small_matrices(type);
    const std::string tf32 = edited(edited(fragments, "{ mma(", "{ mma_tf32("), "], T)", "])");
    EXPECT_EQ(run_script(type == DType::f32 ? tf32 : fragments, operands), product(operands[0], operands[1]));
  }
}

TEST(Mma, LoadsTransposedFragments) {
  const std::vector<Tensor> operands = small_matrices(DType::f16);
  const std::string source =
      edited(fragments, "load_matrices(&right[0], &b_tile[lane / 8 % 2, lane / 16 * 8 + lane % 8, 0])",
             "load_matrices_transposed(&right[0], &b_tile[lane / 16, lane % 16, 0])");
  EXPECT_EQ(run_script(source, operands), product(operands[0], operands[1], false));
}

TEST(Mma, CopiesMustBeWaitedFor) {
  for (const std::string_view missing : {"copy_commit()", "copy_wait(0)"}) {
    EXPECT_TRUE(
        faults(edited(fragments, missing), small_matrices(DType::f16), {"the copy at test.weft:6", "copy_wait"}));
  }
}

TEST(Wgmma, TakesAFromRegistersAndNeedsAFence) {
  const std::vector<Tensor> operands = small_matrices(DType::f16);
  const std::string source = edited(fragments, "for n in range(2) { mma(&sum[4 * n], &left[0], &right[2 * n], T) }", R"(
    wgmma_fence()
    wgmma_registers(&sum[0], &left[0], u64(&b_tile[0, 0, 0] / 16) | u64(16) << 16 | u64(8) << 32, true, 16, T, false)
    wgmma_commit()
    wgmma_wait(0))");
  EXPECT_EQ(run_script(source, operands), product(operands[0], operands[1]));
  EXPECT_TRUE(faults(edited(source, "fence_async()"), operands, {"no fence_async follows its write at test.weft:7"}));
  EXPECT_TRUE(faults(edited(source, "wgmma_commit()", "wgmma_commit(); left[1] = 0"), operands, {"`left[1]`"}));
}

TEST(Tma, MulticastsToTheCluster) {
  const std::string source = R"(kernel spread(x: in strided f32[8, 4], y: out f32[2, 32]) for softmax on cuda {
    launch grid(2) block(32) cluster(2)
    let map = tiled_map(x, [8, 4], 0)
    shared tile: f32[32] align 128
    shared full: u64[1]
    if thread == 0 { barrier_init(&full[0], 1); fence_barrier_init() }
    cluster_arrive_relaxed(); cluster_wait()
    if thread == 0 { barrier_expect(&full[0], 128) }
    if thread == 0 and block.x == 1 { tma_load_multicast(&tile[0], map, &full[0], 3, -1, 0) }
    barrier_wait(&full[0], 0); y[block.x, thread] = tile[thread]
  })";
  const std::vector<Tensor> operands = {random_tensor(DType::f32, {8, 4}), output_tensor({2, 32})};
  const std::vector<float> y = run_script(source, operands);
  for (size_t i = 0; i < y.size(); ++i) EXPECT_EQ(y[i], i % 32 < 4 ? 0 : operands[0].values[i % 32 - 4]) << i;
  EXPECT_TRUE(faults(edited(source, "fence_barrier_init()"), operands, {"may not be initialised"}));
  EXPECT_TRUE(
      faults(edited(source, "barrier_wait(&full[0], 0); y[block.x, thread] = tile[thread]"), operands, {"exited"}));
}

TEST(Tma, WalksTheWindowsOfAConvolution) {
  // A 3 by 3 filter with padding 1 and stride 2 over 5 by 6 pixels has 3 by 3 windows. This starts at the fifth.
  const std::vector<Tensor> operands = {random_tensor(DType::f32, {2, 5, 6, 8}), output_tensor({9, 16, 4})};
  const std::vector<float> y =
      run_script(R"(kernel taps(x: in strided f32[N, H, W, C], y: out f32[9, 16, 4]) for softmax on cuda {
    launch grid(9) block(64)
    let map = im2col_map(x, 16, 4, [-1, -1], [-1, -1], [2, 2], 0)
    shared tile: f32[64] align 128
    shared full: u64[1]
    if thread == 0 {
      barrier_init(&full[0], 1)
      barrier_expect(&full[0], 256)
      tma_load_im2col(&tile[0], map, &full[0], 0, 1, 1, 4, block.x / 3, block.x % 3)
    }
    sync_threads()
    barrier_wait(&full[0], 0)
    y[block.x, thread / 4, thread % 4] = tile[thread]
  })",
                 operands);
  for (int i = 0; i < std::ssize(y); ++i) {
    const int tap = i / 64;
    const int window = 4 + i / 4 % 16;
    const int image = window / 9;
    const int row = window / 3 % 3 * 2 - 1 + tap / 3;
    const int column = window % 3 * 2 - 1 + tap % 3;
    const bool is_inside = image < 2 && row >= 0 && row < 5 && column >= 0 && column < 6;
    EXPECT_EQ(y[i], is_inside ? operands[0].values[((image * 5 + row) * 6 + column) * 8 + 4 + i % 4] : 0) << i;
  }
}

}  // namespace
}  // namespace weft::simulator
