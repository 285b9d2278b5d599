#include "ir/intrinsics.h"
#include "ir/serialize.h"
#include "simulator/harness.h"
#include "simulator/meanings.h"

namespace weft::simulator {
namespace {

TEST(Meanings, CoverEveryInstruction) {
  for (const ir::Intrinsic& intrinsic : ir::intrinsics()) {
    EXPECT_EQ(find_meaning(intrinsic.name) != nullptr, intrinsic.ptx.has_value()) << intrinsic.name;
  }
}

const char* const reverse = R"(kernel reverse(x: in f32[N], y: out f32[N]) for softmax on cuda {
  launch grid(N / 64) block(64)
  shared tile: f32[64]
  launch_next()
  wait_for_inputs()
  tile[thread] = 0.5
  sync_threads() # cleared
  tile[63 - thread] = x[block.x * 64 + thread]
  sync_threads() # filled
  y[N - 64 - block.x * 64 + thread] = tile[thread]
})";

std::vector<Tensor> vectors() { return {random_tensor(DType::f32, {128}), output_tensor({128})}; }

TEST(Threads, ExchangeThroughSharedMemory) {
  const std::vector<float> x = vectors()[0].values;
  EXPECT_EQ(run_script(reverse, vectors()), std::vector(x.rbegin(), x.rend()));
}

TEST(Threads, MissingBarrierIsARace) {
  EXPECT_TRUE(faults(edited(reverse, "sync_threads() # filled"), vectors(),
                     {"test.weft:8: thread 0 of block (0, 0, 0): race: this write to `tile[63]`",
                      "the read at test.weft:10 by thread 63 of block (0, 0, 0)"}));
  EXPECT_TRUE(faults(edited(reverse, "sync_threads() # cleared"), vectors(), {"race: this write to `tile["}));
  EXPECT_TRUE(faults(edited(reverse, "sync_threads() # filled", "sync_warp()"), vectors(), {"race"}));
}

TEST(Threads, OverwritingWhatAnotherReadsIsARace) {
  const std::string source = edited(reverse, "= tile[thread]", "= tile[thread / 2]\n tile[thread] = 9.0");
  EXPECT_TRUE(faults(source, vectors(), {"test.weft:11", "the read at test.weft:10 by thread 1 of"}));
}

TEST(Threads, MayStoreOneValueTogether) {
  const std::string source = edited(reverse, "tile[thread] = 0.5", "tile[0] = 0.5");
  EXPECT_EQ(run_script(source, vectors()), run_script(reverse, vectors()));
}

TEST(Threads, AccessOutOfBoundsIsNamed) {
  EXPECT_TRUE(faults(edited(reverse, "x[block.x * 64 + thread]", "x[block.x * 64 + thread + 1]"), vectors(),
                     {"test.weft:8: thread 63 of block (1, 0, 0): out of bounds: `x` has 128 elements"}));
  EXPECT_TRUE(faults(edited(reverse, "63 - thread", "62 - thread"), vectors(), {"`tile`", "no element -1"}));
}

TEST(Threads, ReadOfUnwrittenMemoryIsNamed) {
  const std::string larger = edited(reverse, "f32[64]", "f32[65]");
  EXPECT_TRUE(faults(edited(larger, "= tile[thread]", "= tile[thread + 1]"), vectors(),
                     {"test.weft:10: thread 63 ", "unwritten shared memory at `tile[64]`"}));
  EXPECT_TRUE(faults(
      edited(reverse, "tile[thread] = 0.5", "register r: f32[2]; if thread > 2 { r[1] = 1.0 }; tile[thread] = r[1]"),
      vectors(), {"test.weft:6: threads 0-2 of", "unwritten register `r[1]`"}));
}

TEST(Threads, BarrierThatNotAllReachIsNamed) {
  for (const std::string count : {"32", "40"}) {
    const std::string source =
        edited(reverse, "= tile[thread]", "= tile[thread]\n if thread < " + count + " { sync_threads() }");
    EXPECT_TRUE(
        faults(source, vectors(), {"test.weft:11: deadlock", "threads " + count + "-63 of block (0, 0, 0): exited"}));
  }
}

TEST(Threads, InputsMustBeWaitedFor) {
  EXPECT_TRUE(faults(edited(reverse, "wait_for_inputs()"), vectors(), {"`x` is touched before wait_for_inputs"}));
  const std::string one_waits = edited(reverse, "wait_for_inputs()", "if thread == 40 { wait_for_inputs() }");
  EXPECT_EQ(run_script(one_waits, vectors()), run_script(reverse, vectors()));
}

TEST(Threads, PartAndJoinAgain) {
  const std::vector<float> sums = run_script(R"(kernel sums(x: in f32[N], y: out f32[N]) for softmax on cuda {
    launch grid(1) block(N)
    var sum = 0.0
    for i in range(thread % 7) { sum += i % 2 == 0 ? x[i] : -x[i] }
    for step in [1, 2, 4, 8, 16] { sum += shuffle_xor(sum, step) }
    y[thread] = sum + shuffle(f32(thread), 3)
  })",
                                             vectors());
  const std::vector<float> x = vectors()[0].values;
  for (int thread = 0; thread < 128; ++thread) {
    const int first = thread / 32 * 32;
    auto expected = static_cast<float>(first + 3);
    for (int other = first; other < first + 32; ++other) {
      for (int i = 0; i < other % 7; ++i) expected += i % 2 == 0 ? x[i] : -x[i];
    }
    EXPECT_EQ(sums[thread], expected) << thread;
  }
}

TEST(Threads, OneLaneMayWaitForAnotherOfItsWarp) {
  const std::vector<float> y = run_script(R"(kernel pass(x: in f32[N], y: out f32[1]) for softmax on cuda {
    launch grid(1) block(2)
    shared ready: u64[1]
    shared box: f32[1]
    if thread == 0 { barrier_init(&ready[0], 1) }
    sync_warp()
    if thread == 0 { barrier_wait(&ready[0], 0); y[0] = box[0] }
    if thread == 1 { box[0] = x[5]; barrier_arrive(&ready[0]) }
  })",
                                          {vectors()[0], output_tensor({1})});
  EXPECT_EQ(y[0], vectors()[0].values[5]);
}

const char* const swap_blocks = R"(kernel swap(x: in f32[N], y: out f32[N]) for softmax on cuda {
  launch grid(2) block(16) cluster(2)
  shared inbox: f32[64]
  let at = block.x * 64 + thread * 4
  cluster_arrive_relaxed(); cluster_wait() # started
  store_remote(&inbox[thread * 4], 1 - block.x, x[at], x[at + 1], x[at + 2], x[at + 3])
  cluster_arrive(); cluster_wait() # stored
  for i in range(4) { y[at + i] = inbox[thread * 4 + i] }
})";

TEST(Clusters, StoreToEachOther) {
  std::vector<float> expected = vectors()[0].values;
  std::ranges::rotate(expected, expected.begin() + 64);
  EXPECT_EQ(run_script(swap_blocks, vectors()), expected);
}

TEST(Clusters, OtherBlockMustBeRunning) {
  EXPECT_TRUE(faults(edited(swap_blocks, "cluster_arrive_relaxed(); cluster_wait()"), vectors(),
                     {"test.weft:6", "may not have started"}));
  const std::string unread = edited(swap_blocks, "inbox[thread * 4 + i]", "0.0");
  EXPECT_TRUE(faults(edited(unread, "cluster_arrive(); cluster_wait()"), vectors(), {"test.weft:6", "exited"}));
}

TEST(Clusters, RelaxedArrivalOrdersNoStore) {
  EXPECT_TRUE(faults(edited(swap_blocks, "cluster_arrive()", "cluster_arrive_relaxed()"), vectors(), {"race"}));
}

TEST(Registers, CannotGrowBeyondWhatOthersGaveUp) {
  const std::string source = R"(kernel roles(x: in f32[N], y: out f32[N]) for softmax on cuda {
    launch grid(1) block(384) min_blocks(1)
    if thread < 256 { grow_registers(232) } else { shrink_registers(40); y[thread - 256] = x[thread - 256] }
  })";
  EXPECT_EQ(run_script(source, vectors()), vectors()[0].values);
  EXPECT_TRUE(faults(edited(source, "232", "240"), vectors(), {"deadlock", "grow_registers"}));
}

std::string refusal(const std::string& bytes) {
  try {
    ir::deserialize(bytes);
  } catch (const Error& error) {
    return error.kind() == ErrorKind::invalid ? error.what() : "";
  }
  return "";
}

TEST(Serialize, EqualKernelsGiveEqualBytes) {
  const std::string bytes = ir::serialize(lower_script(reverse, vectors()));
  EXPECT_EQ(ir::serialize(lower_script(reverse, vectors())), bytes);
  EXPECT_EQ(ir::serialize(ir::deserialize(bytes)), bytes);
}

TEST(Serialize, RefusesDamagedAndNewerBytes) {
  const std::string bytes = ir::serialize(lower_script(reverse, vectors()));
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= 4;
    EXPECT_NE(refusal(damaged), "") << i;
    EXPECT_NE(refusal(bytes.substr(0, i)), "") << i;
  }
  EXPECT_EQ(refusal("WEFTKERNEL\x04"), "a serialised kernel has format 2, and this Weft reads up to 1");
}

}  // namespace
}  // namespace weft::simulator
