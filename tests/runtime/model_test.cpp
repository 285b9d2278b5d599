#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "runtime/processor.h"
#include "runtime/sample_plan.h"
#include "runtime/thread_pool.h"
#include "runtime/weights_file.h"

namespace {
std::atomic<int64_t> allocation_count = 0;
}

void* operator new(size_t bytes) {
  ++allocation_count;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace weft::runtime {
namespace {

using namespace testing_runtime;

/// It sums through its scratch memory, so two threads that shared that would give wrong answers.
void add_rows(void* const* globals, const int64_t* symbols, void* shared, int64_t begin, int64_t end) {
  auto* scratch = static_cast<volatile float*>(shared);
  for (int64_t i = begin * columns; i < std::min(end, symbols[0]) * columns; ++i) {
    *scratch = static_cast<float*>(globals[0])[i];
    static_cast<float*>(globals[2])[i] = *scratch + static_cast<float*>(globals[1])[i];
  }
}

Plan cpu_plan() { return sample_plan("cpu", processor_runs("neon") ? "neon" : "sse2"); }

std::shared_ptr<Executable> load(Plan plan = cpu_plan(), int threads = 3) {
  return load_sample(open_cpu(threads), std::move(plan), {{.entry = reinterpret_cast<void*>(add_rows)}});
}

TEST(WeightsFile, ReadsTheStoredSampleOfEachVersion) {
  // The second file replaces the first, whose checksum this is.
  constexpr uint64_t linked = 0xAAC682B10E8CFDC3;
  for (const auto& [path, first] :
       {std::pair("tests/runtime/version_2.weights", 100.0F), {"tests/runtime/version_3.weights", 200.0F}}) {
    const std::shared_ptr<Executable> model = load();
    EXPECT_THROW(read_weights(*model, path, linked + 1), Error) << path;
    read_weights(*model, path, linked);
    Context context(model);
    std::vector<float> zeros(max_rows * columns);
    std::vector<float> y(zeros.size());
    run_at(context, max_rows, zeros.data(), y.data());
    EXPECT_EQ(y, ramp(max_rows, first)) << path;
  }
}

TEST(ThreadPool, RunsEachIterationOnceForEveryCaller) {
  ThreadPool pool(4);
  const auto caller = [&] {
    for (int64_t count = 0; count < 300; ++count) {
      std::vector<int> visits(count);
      const auto visit = [](const void* data, int /*thread*/, int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) ++static_cast<int*>(const_cast<void*>(data))[i];
      };
      pool.run(count, visit, visits.data());
      ASSERT_EQ(visits, std::vector<int>(count, 1));
    }
  };
  const std::array<std::jthread, 3> callers = {std::jthread(caller), std::jthread(caller), std::jthread(caller)};
}

TEST(ThreadPool, WakesItsSleepingThreads) {
  ThreadPool pool(3);
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    // No iteration ends until all three have begun.
    std::atomic<int> arrived = 0;
    const auto meet = [](const void* data, int thread, int64_t, int64_t) {
      auto& seen = *static_cast<std::atomic<int>*>(const_cast<void*>(data));
      for (seen |= 1 << thread; seen != 7;) std::this_thread::yield();
    };
    pool.run(3, meet, &arrived);
    EXPECT_EQ(arrived, 7);
  }
}

TEST(Model, ClaimsItsWorkingMemoryOnlyWhenAsked) {
  const auto resident_mebibytes = [] {
    int64_t all = 0;
    int64_t resident = 0;
    std::ifstream("/proc/self/statm") >> all >> resident;
    return resident * sysconf(_SC_PAGESIZE) >> 20;
  };
  Plan plan = cpu_plan();
  plan.arena_bytes = 64 << 20;
  Context context(load(plan));
  const int64_t before = resident_mebibytes();
  context.claim_memory();
  EXPECT_GE(resident_mebibytes() - before, 56);
}

TEST(Model, IsRightAtEveryShape) {
  Context context(load());
  for (int64_t rows = max_rows; rows >= 0; --rows)
    EXPECT_EQ(run_sample(context, ramp(rows, 3)), expected_for(ramp(rows, 3)));
}

TEST(Model, ARunAllocatesNothing) {
  Context context(load());
  std::vector<float> x = ramp(max_rows, 0);
  std::vector<float> y(x.size() + 1);
  const int64_t before = allocation_count;
  for (int64_t rows = 0; rows <= max_rows; ++rows) run_at(context, rows, x.data(), y.data() + rows % 2);
  EXPECT_EQ(allocation_count, before);
}

TEST(Model, ServesAContextOnEachThread) {
  const std::shared_ptr<Executable> model = load();
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&model, thread] {
      Context context(model);
      for (int call = 0; call < 200; ++call) {
        const std::vector<float> x = ramp((call * 7 + thread) % max_rows, static_cast<float>(thread));
        ASSERT_EQ(run_sample(context, x), expected_for(x));
      }
    });
  }
}

TEST(Model, CopiesTensorsThatAreMisaligned) {
  Context context(load());
  std::vector<float> values = ramp(2, 1);
  alignas(4) std::array<std::byte, 80> memory = {};
  std::memcpy(&memory[1], values.data(), 32);
  run_at(context, 2, &memory[1], &memory[42]);
  std::memcpy(values.data(), &memory[42], 32);
  EXPECT_EQ(values, expected_for(ramp(2, 1)));
}

TEST(Model, RefusesBadTensorsAndRunsAfterwards) {
  Context context(load());
  std::vector<float> x = ramp(max_rows, 0);
  std::vector<float> y(x.size());
  const auto run = [&](DType type, const std::vector<int64_t>& in, const std::vector<int64_t>& out) {
    const TensorRef input{x.data(), type, in};
    const TensorRef output{y.data(), DType::f32, out};
    return refusal([&] { context.run({&input, 1}, {&output, 1}); });
  };
  EXPECT_EQ(run(DType::f16, {2, 4}, {2, 4}), "2: input 'x' has type f16, but the model has f32");
  EXPECT_EQ(run(DType::f32, {65, 4}, {65, 4}),
            "3: input 'x' has shape [65, 4], so 'rows' is 65, outside its range 0..64");
  EXPECT_EQ(run(DType::f32, {8}, {2, 4}), "3: input 'x' has shape [8], but the model has [rows, 4]");
  EXPECT_EQ(run(DType::f32, {2, 5}, {2, 4}),
            "3: input 'x' has shape [2, 5], but the model has [rows, 4], which here is [2, 4]");
  EXPECT_EQ(run(DType::f32, {2, 4}, {3, 4}),
            "3: output 'y' has shape [3, 4], but the model has [rows, 4], which here is [2, 4]");
  EXPECT_EQ(refusal([&] { context.run({}, {}); }), "1: the model has 1 input, but the call has 0");
  EXPECT_EQ(refusal([&] { run_at(context, 2, nullptr, y.data()); }), "1: input 'x' has no data");
  EXPECT_EQ(refusal([&] { run_at(context, 2, x.data(), x.data() + 7); }), "1: output 'y' overlaps input 'x'");
  EXPECT_EQ(run_sample(context, x), expected_for(x));
}

TEST(Model, ChecksRequirementsAndRequiredValues) {
  Plan plan = cpu_plan();
  plan.expressions.push_back({Operation::less, 0, {plan.inputs[0].shape[0], plan.inputs[0].shape[1]}});
  plan.requirements = {{static_cast<ExprId>(plan.expressions.size() - 1), "there must be fewer rows than columns"}};
  const std::vector<float> wanted = ramp(2, 1);
  plan.inputs[0].required.assign(reinterpret_cast<const char*>(wanted.data()), 32);
  Context context(load(plan));
  EXPECT_EQ(run_sample(context, wanted), expected_for(wanted));
  EXPECT_EQ(refusal([&] { run_sample(context, ramp(4, 1)); }), "3: there must be fewer rows than columns (rows = 4)");
  for (const std::vector<float>& x : {ramp(2, 2), ramp(3, 1), ramp(1, 1)}) {
    EXPECT_TRUE(refusal([&] { run_sample(context, x); }).starts_with("3: input 'x' determines a shape"));
  }
}

std::shared_ptr<Executable> load_loop() { return load(looping_plan("cpu", cpu_plan().architecture)); }

TEST(Steps, FollowTheDataAndGrowTheirMemory) {
  Context context(load_loop());
  for (const auto& [trips, kept] : {std::pair(3, 2), {0, 5}, {4, 0}, {70, 64}, {1, 1}}) {
    EXPECT_EQ(run_loop(context, trips, kept), expected_of_loop(trips, kept));
  }
  EXPECT_EQ(refusal([&] { run_loop(context, 1, 65); }), "3: node `read`: '@kept' is 65, outside its range 0..64");
}

void add_rows_slowly(void* const* globals, const int64_t* symbols, void* shared, int64_t begin, int64_t end) {
  usleep(200);
  add_rows(globals, symbols, shared, begin, end);
}

TEST(Steps, ATraceHasAllOfALoopsIterationsAndTheHostsTime) {
  for (const auto& [kernel, least_us] : {std::pair(&add_rows, 0), {&add_rows_slowly, 40 * 200}}) {
    const Plan plan = looping_plan("cpu", cpu_plan().architecture);
    Context context(load_sample(open_cpu(1), plan, {{.entry = reinterpret_cast<void*>(kernel)}}));
    std::vector<float> x = ramp(max_rows, 1);
    std::array<int64_t, 2> arguments = {40, 1};
    const std::array<int64_t, 3> shapes = {max_rows, columns, 2};
    const std::array<TensorRef, 2> inputs = {{{x.data(), DType::f32, std::span(shapes).first(2)},
                                              {arguments.data(), DType::i64, std::span(shapes).last(1)}}};
    context.run_into(inputs, std::array<OutputBuffer, 1>{});
    const std::vector<Interval> intervals = context.trace();
    ASSERT_EQ(intervals.size(), 1U);
    EXPECT_GT(intervals[0].end - intervals[0].start, least_us);
    if (least_us > 0) {
      EXPECT_GT(intervals[0].start, 0);
    }
    std::vector<float> y(columns);
    context.fetch(0, {y.data(), 16});
    EXPECT_EQ(y, expected_of_loop(40, 1));
  }
}

TEST(Steps, EndAtTheLimitsAndRunAfterwards) {
  Context context(load_loop());
  context.set_limits({.bytes = 1000, .iterations = 10});
  EXPECT_EQ(refusal([&] { run_loop(context, 11, 1); }),
            "12: node `loop`: it has not ended after 10 iterations, which is the limit");
  EXPECT_TRUE(refusal([&] { run_loop(context, 1, 64); }).starts_with("12: node `loop`: it leads to a tensor of 1024"));
  EXPECT_EQ(run_loop(context, 10, 8), expected_of_loop(10, 8));
}

TEST(Steps, AreCancelledFromAnotherThread) {
  Context context(load_loop());
  context.set_limits({.iterations = INT32_MAX});
  {
    const std::jthread canceller([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) context.cancel();
    });
    EXPECT_TRUE(
        refusal([&] { run_loop(context, INT32_MAX, 1); }).starts_with("13: node `loop`: the run was cancelled"));
  }
  EXPECT_EQ(run_loop(context, 2, 2), expected_of_loop(2, 2));
}

TEST(Model, RefusesAProcessorWithoutItsInstructions) {
  const std::string other = processor_runs("neon") ? "avx2" : "neon";
  EXPECT_EQ(refusal([&] { load(sample_plan("cpu", other)); }),
            "7: the kernels use " + other + " instructions, which this processor lacks; export for a lower level");
  EXPECT_EQ(refusal([&] { load(sample_plan("cuda", "sm_90")); }), "7: the plan is for cuda, not for cpu");
}

}  // namespace
}  // namespace weft::runtime
