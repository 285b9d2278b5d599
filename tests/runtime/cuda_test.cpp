#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "runtime/cuda/driver.h"
#include "runtime/mock/driver.h"
#include "runtime/sample_plan.h"

namespace weft::runtime {
namespace {

using namespace testing_runtime;
using Lines = std::vector<std::string>;

Stream stream(uintptr_t number) { return reinterpret_cast<Stream>(number); }

/// The tests are linked to the mock, so it is what the runtime finds under the driver's name.
class Cuda : public testing::Test {
 protected:
  void SetUp() override { mock = {}; }

  void TearDown() override {
    context.reset();
    model.reset();
    EXPECT_EQ(mock.live_objects, 0);
    EXPECT_EQ(mock.pushed_contexts, 0);
    for (const char* name : {"WEFT_CUDA_PDL", "WEFT_CUDA_SERIAL", "WEFT_CUDA_GRAPH"}) unsetenv(name);
  }

  void load(std::string_view image = "cubin0") {
    context.reset();
    model = load_sample(open_cuda(), plan, std::vector<Code>(plan.kernels.size(), {image}));
    mock.log.clear();
    context = std::make_unique<Context>(model);
  }

  /// What was logged since the last call, and starts with `prefix`.
  Lines calls(std::string_view prefix = "") {
    Lines lines = std::exchange(mock.log, {});
    std::erase_if(lines, [&](const std::string& line) { return !line.starts_with(prefix); });
    return lines;
  }

  Allocation on_device(const std::vector<float>& values) {
    Allocation memory = model->device().allocate(4096);
    model->device().copy(memory.get(), values.data(), values.size() * 4);
    return memory;
  }

  static std::vector<float> read(const std::byte* memory, int64_t rows) {
    std::vector<float> values(rows * columns);
    std::memcpy(values.data(), memory, values.size() * 4);
    return values;
  }

  ExprId number(int64_t value) {
    plan.expressions.push_back({Operation::constant, value});
    return static_cast<ExprId>(plan.expressions.size() - 1);
  }

  /// As `--bind` does.
  void fix_input(const std::vector<float>& values) {
    plan.inputs[0].required.assign(reinterpret_cast<const char*>(values.data()), values.size() * 4);
  }

  void give_all_launches(const TensorMap& map) {
    for (Launch& launch : plan.variants[0].launches) launch.tensor_maps = {map};
  }

  MockDriver& mock = mock_driver();
  Plan plan = sample_plan("cuda", "sm_90");
  std::shared_ptr<Executable> model;
  std::unique_ptr<Context> context;
};

TEST_F(Cuda, HostTensorsGoThroughOneGraph) {
  load();
  EXPECT_EQ(calls(), (Lines{"allocate", "edge 0 2 programmatic", "edge 1 2 programmatic", "wait for own stream"}));
  EXPECT_EQ(run_sample(*context, ramp(8, 5)), expected_for(ramp(8, 5)));
  EXPECT_EQ(calls(), (Lines{"copy on own stream", "graph on own stream", "copy on own stream", "wait for own stream"}));
  for (const int64_t rows : {64, 1, 0, 17}) EXPECT_EQ(run_sample(*context, ramp(rows, 2)), expected_for(ramp(rows, 2)));
  EXPECT_EQ(calls("allocate"), Lines{});
}

TEST_F(Cuda, PatchesOnlyTheNodesThatChanged) {
  load();
  const Allocation x = on_device(ramp(9, 1));
  const Allocation y = on_device({});
  const Allocation other = on_device({});
  run_at(*context, 8, x.get(), y.get(), Memory::device, stream(7));
  calls();
  run_at(*context, 8, x.get(), y.get(), Memory::device, stream(7));
  EXPECT_EQ(calls(), (Lines{"stream 7 follows event", "graph on stream 7", "event on stream 7"}));
  run_at(*context, 8, x.get(), other.get(), Memory::device, stream(7));
  EXPECT_EQ(calls("patch"), Lines{"patch 2"});
  run_at(*context, 9, x.get(), other.get(), Memory::device, stream(7));
  EXPECT_EQ(calls("patch"), (Lines{"patch 0", "patch 1", "patch 2"}));
  EXPECT_EQ(read(other.get(), 9), expected_for(ramp(9, 1)));
}

TEST_F(Cuda, ARunOnAnotherStreamFollowsThePendingOne) {
  load();
  const Allocation x = on_device(ramp(8, 1));
  const Allocation y = on_device({});
  run_at(*context, 8, x.get(), y.get(), Memory::device, stream(7));
  calls();
  run_at(*context, 8, x.get(), y.get(), Memory::device, stream(0));
  context.reset();
  EXPECT_EQ(calls(), (Lines{"stream 0 follows event", "graph on stream 0", "event on stream 0", "wait for event"}));
}

TEST_F(Cuda, RunsOnThePerThreadStreamFollowEachOther) {
  load();
  const Allocation x = on_device(ramp(8, 1));
  const Allocation y = on_device({});
  const Stream per_thread = stream(2);
  std::thread([&] { run_at(*context, 8, x.get(), y.get(), Memory::device, per_thread); }).join();
  calls();
  run_at(*context, 8, x.get(), y.get(), Memory::device, per_thread);
  EXPECT_EQ(calls(), (Lines{"stream 2 follows event", "graph on stream 2", "event on stream 2"}));
}

TEST_F(Cuda, BranchesStayApartInTheCallersCapture) {
  load();
  const Allocation x = on_device(ramp(8, 1));
  const Allocation y = on_device({});
  const Allocation z = on_device({});
  mock.capturing_stream = stream(5);
  calls();
  run_at(*context, 8, x.get(), y.get(), Memory::device, stream(5));
  EXPECT_EQ(calls(),
            (Lines{"edge 0 1", "edge 0 2", "edge 1 3 programmatic", "edge 2 3 programmatic", "capture follows 3"}));
  run_at(*context, 8, y.get(), z.get(), Memory::device, stream(5));
  std::vector<float> host = ramp(8, 1);
  EXPECT_EQ(refusal([&] { run_at(*context, 4, host.data(), &host[16], Memory::host, stream(5)); }),
            "1: the stream is being captured, so the tensors must be in device memory");
  mock_replay_capture();
  EXPECT_EQ(read(z.get(), 8), expected_for(expected_for(ramp(8, 1))));
}

TEST_F(Cuda, AFixedInputInHostMemoryIsCheckedWithoutTheGpu) {
  std::vector<float> x = ramp(8, 1);
  fix_input(x);
  load();
  const Allocation y = on_device({});
  const std::array shape = {int64_t{8}, columns};
  const TensorRef input{x.data(), DType::f32, shape, Memory::host};
  const TensorRef output{y.get(), DType::f32, shape, Memory::device};
  const auto run = [&] { context->run({&input, 1}, {&output, 1}, stream(7)); };
  calls();
  run();
  EXPECT_EQ(calls("wait"), Lines{});
  EXPECT_EQ(read(y.get(), 8), expected_for(x));
  x[31] = 0;
  EXPECT_TRUE(refusal(run).starts_with("3: input 'x' determines a shape"));
}

TEST_F(Cuda, AFixedInputInDeviceMemoryMakesOnlyTheFirstRunWait) {
  fix_input(ramp(8, 1));
  load();
  const Allocation right = on_device(ramp(8, 1));
  const Allocation wrong = on_device(ramp(8, 2));
  const Allocation y = on_device({});
  const auto run = [&](const Allocation& x) {
    return refusal([&] { run_at(*context, 8, x.get(), y.get(), Memory::device, stream(7)); });
  };
  mock.capturing_stream = stream(7);
  EXPECT_EQ(run(right), "accepted");
  mock_replay_capture();
  EXPECT_EQ(read(y.get(), 8), expected_for(ramp(8, 1)));

  EXPECT_TRUE(run(wrong).ends_with("the values that the model was compiled with"));
  EXPECT_EQ(run(right), "accepted");
  calls();
  for (int round = 0; round < 100; ++round) ASSERT_EQ(run(right), "accepted");
  EXPECT_EQ(run(wrong), "accepted");
  EXPECT_EQ(calls("wait"), Lines{});
  EXPECT_NE(run(right).find("an earlier run gave it others"), std::string::npos);
  EXPECT_EQ(run(right), "accepted");
}

TEST_F(Cuda, AsksHowLargeAClusterMayBe) {
  EXPECT_EQ(largest_cluster(), 8);
  mock.largest_cluster = 7;
  EXPECT_EQ(largest_cluster(), 4);
  plan.kernels[0].cluster = 8;
  EXPECT_EQ(refusal([&] { load(); }), "7: kernel add_rows needs clusters of 8 blocks, for which Mock GPU has no room");
  mock.capability = 89;
  EXPECT_EQ(largest_cluster(), 1);
}

TEST_F(Cuda, ADriverThatIsOlderThanTheKernelsIsNamed) {
  // The runtime reads the version once, so this needs a process of its own.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto load_on_old_driver = [&] {
    mock = {.failing = "cuModuleLoadData", .failure = cuda::error_invalid_image, .version = 12020};
    std::fputs(refusal([&] { load(); }).c_str(), stderr);
    std::_Exit(0);
  };
  EXPECT_EXIT(load_on_old_driver(), testing::ExitedWithCode(0), "^6: the NVIDIA driver, for CUDA 12.2, is too old");
  mock = {.failing = "cuModuleLoadData", .failure = cuda::error_invalid_image};
  EXPECT_TRUE(refusal([&] { load(); }).starts_with("9: cuModuleLoadData failed"));
  mock = {.failing = "cuModuleGetFunction", .failure = cuda::error_unsupported_version};
  EXPECT_TRUE(refusal([&] { load(); }).starts_with("6: the NVIDIA driver, for CUDA 13.0, is too old"));
}

TEST_F(Cuda, WithoutGraphsKernelsAreLaunchedIntoTheCallersCapture) {
  setenv("WEFT_CUDA_GRAPH", "0", 1);
  load();
  const Allocation x = on_device(ramp(8, 1));
  const Allocation y = on_device({});
  mock.capturing_stream = stream(5);
  calls();
  run_at(*context, 8, x.get(), y.get(), Memory::device, stream(5));
  EXPECT_EQ(calls(),
            (Lines{"kernel on stream 5", "kernel on stream 5 programmatic", "kernel on stream 5 programmatic"}));
  EXPECT_EQ(read(y.get(), 8), expected_for(ramp(8, 1)));
}

TEST_F(Cuda, CopiesMisalignedTensorsAndRefusesForeignOnes) {
  load();
  const Allocation x = on_device(ramp(9, 1));
  const Allocation y = on_device({});
  run_at(*context, 8, x.get() + 4, y.get() + 8, Memory::device);
  EXPECT_EQ(read(y.get() + 8, 8), expected_for(ramp(8, 2)));
  std::vector<float> host = ramp(8, 0);
  EXPECT_EQ(refusal([&] { run_at(*context, 8, host.data(), y.get(), Memory::device); }),
            "1: input 'x' is not in the memory of the model's device");
}

TEST_F(Cuda, EdgesAreProgrammaticOnlyWhereThatIsSafe) {
  plan.kernels[0].waits = false;
  load();
  EXPECT_EQ(calls("edge"), (Lines{"edge 0 2", "edge 1 2"}));
  plan = sample_plan("cuda", "sm_80");
  mock.capability = 86;
  load();
  EXPECT_EQ(calls("edge"), (Lines{"edge 0 2", "edge 1 2"}));
}

TEST_F(Cuda, VariablesTurnOffOverlapBranchesAndTheGraph) {
  for (const char* value : {"0", "chains"}) {
    setenv("WEFT_CUDA_PDL", value, 1);
    load();
    EXPECT_EQ(calls("edge"), (Lines{"edge 0 2", "edge 1 2"}));
  }
  setenv("WEFT_CUDA_SERIAL", "1", 1);
  load();
  EXPECT_EQ(calls("edge"), (Lines{"edge 0 1 programmatic", "edge 1 2 programmatic"}));
  setenv("WEFT_CUDA_GRAPH", "0", 1);
  load();
  EXPECT_EQ(run_sample(*context, ramp(3, 0)), expected_for(ramp(3, 0)));
  EXPECT_EQ(calls("kernel").size(), 3U);
}

TEST_F(Cuda, SetsClustersAndLargeSharedMemory) {
  plan.kernels[0].cluster = 2;
  plan.kernels[0].shared_bytes = 200 * 1024;
  load();
  EXPECT_EQ(calls("cluster"), Lines(3, "cluster 2,1,1"));
  EXPECT_EQ(run_sample(*context, ramp(6, 0)), expected_for(ramp(6, 0)));
  EXPECT_EQ(refusal([&] { run_sample(*context, ramp(3, 0)); }),
            "9: cuGraphExecKernelNodeSetParams_v2 failed with CUDA_ERROR_MOCK: as the test asked, for kernel add_rows");
  EXPECT_EQ(run_sample(*context, ramp(4, 0)), expected_for(ramp(4, 0)));
}

TEST_F(Cuda, EncodesTiledMapsInnermostFirst) {
  const ExprId rows = plan.inputs[0].shape[0];
  give_all_launches({.type = DType::bf16,
                     .extents = {number(1), rows, number(8)},
                     .strides = {number(3), number(1024 * 8), number(1)},
                     .box = {1, 32, 64},
                     .swizzle = 128});
  load("cubin1");
  EXPECT_EQ(calls("extents").at(0), "extents 8,8,1 strides 16384,114704 box 64,32,1 steps 1,1,1 type 9 swizzle 3");
  run_sample(*context, ramp(7, 0));
  EXPECT_EQ(calls("descriptor"), Lines(3, "descriptor bit 21 clear"));
  EXPECT_EQ(run_sample(*context, ramp(9, 0)), expected_for(ramp(9, 0)));
  EXPECT_EQ(calls("descriptor"), Lines(3, "descriptor bit 21 set"));
}

TEST_F(Cuda, EncodesIm2colMapsWidthFirst) {
  give_all_launches({.extents = {number(2), number(5), number(7), number(8)},
                     .strides = {number(280), number(56), number(8), number(1)},
                     .box = {128, 8},
                     .im2col = true,
                     .lower = {-1, -2},
                     .upper = {-3, 0},
                     .stride = {2, 3}});
  load("cubin1");
  EXPECT_EQ(calls("extents").at(0),
            "extents 8,7,5,2 strides 16,112,560 lower -2,-1 upper 0,-3 channels 8 pixels 128 steps 1,3,2,1");
}

TEST_F(Cuda, EachVariantHasItsOwnGraph) {
  plan.variants.push_back(plan.variants[0]);
  plan.variants[1].point = {48};
  plan.variants[1].launches[0].group = 7;
  load();
  calls();
  for (const int64_t rows : {8, 48, 8, 48}) {
    EXPECT_EQ(run_sample(*context, ramp(rows, 1)), expected_for(ramp(rows, 1)));
    EXPECT_EQ(context->launches()[0].group, rows == 8 ? 0 : 7);
  }
  EXPECT_EQ(calls("patch"), Lines{});
}

TEST_F(Cuda, TimesOnTheDevicesClock) {
  load();
  run_sample(*context, ramp(5, 0));
  EXPECT_NEAR(context->time(4), 15, 1e-3);
}

TEST_F(Cuda, NamesTheWrongGpu) {
  mock.capability = 100;
  EXPECT_EQ(refusal([&] { load(); }), "7: the kernels are for sm_90, but GPU 0 (Mock GPU) is sm_100");
  EXPECT_EQ(refusal([] { open_cuda(1); }), "7: there is no GPU number 1: this machine shows 1");
}

TEST_F(Cuda, AnyFailingCallIsNamedAndLeaksNothing) {
  for (const std::string call :
       {"cuDevicePrimaryCtxRetain", "cuModuleLoadData", "cuModuleGetFunction", "cuFuncSetAttribute", "cuMemAlloc_v2",
        "cuMemcpyAsync", "cuStreamCreate", "cuStreamSynchronize", "cuEventCreate", "cuGraphCreate",
        "cuGraphAddKernelNode_v2", "cuGraphAddDependencies_v2", "cuGraphInstantiateWithFlags", "cuGraphUpload",
        "cuGraphLaunch"}) {
    mock.failing = call;
    mock.failure = call == "cuMemAlloc_v2" ? 2 : 1;
    const std::string message = refusal([&] {
      load();
      run_sample(*context, ramp(8, 0));
    });
    EXPECT_TRUE(message.starts_with((mock.failure == 2 ? "8: " : "9: ") + call + " failed with")) << message;
    context.reset();
    model.reset();
    EXPECT_EQ(mock.live_objects, 0) << call;
  }
}

TEST_F(Cuda, ACountedLoopGoesToTheGpuManyIterationsAtATime) {
  plan = looping_plan("cuda", "sm_90");
  load();
  for (const auto& [trips, kept] : {std::pair(1, 2), {0, 3}, {5, 0}, {4200, 1}, {100, 64}}) {
    EXPECT_EQ(run_loop(*context, trips, kept), expected_of_loop(trips, kept));
  }
  calls();
  EXPECT_EQ(run_loop(*context, 100, 64), expected_of_loop(100, 64));
  EXPECT_EQ(std::ranges::count_if(calls(), [](const std::string& line) { return line.find("graph") != line.npos; }), 4);
}

}  // namespace
}  // namespace weft::runtime
