#include "tuner/client/worker.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <future>

#include "codegen/stamps.h"
#include "graph/evaluate.h"
#include "graph/ranges.h"
#include "tuner/client/trial.h"
#include "worker/baseline.h"
#include "worker/models.h"
#include "worker/sshd.h"

namespace weft::worker::test {
namespace {

using namespace client;  // NOLINT(google-build-using-namespace)
using graph::Array;

std::future<Reply> submit(Worker& worker, Job job, const Progress& progress = {}) {
  const auto promise = std::make_shared<std::promise<Reply>>();
  worker.submit(
      std::move(job), [promise](Reply reply) { promise->set_value(std::move(reply)); }, progress);
  return promise->get_future();
}

Measure default_trial(const Fused& fused, size_t group = 0) {
  const schedule::Workload workload = fused.workload(group);
  const schedule::Candidate candidate = schedule::candidates(workload, fused.target, fused.registry).front();
  return {make_problem(workload, fused.target, fused.registry),
          make_chain(workload, candidate, fused.target, fused.registry, {2, 2}), 2, search_effort(fused.target)};
}

/// Replaces the code of the candidate's last kernel.
Measure planted(Measure trial, const std::string& body) {
  codegen::Source& source = trial.candidate.sources.back();
  source.text = fmt::format("extern \"C\" void {}(void** globals) {{ {} }}", source.entry, body);
  return trial;
}

constexpr const char* hang = "for (;;) asm volatile(\"\");";

double error_of_run(Worker& worker, RemoteBuild& model, const Fused& fused) {
  const graph::Tensor& x = fused.graph[fused.graph.inputs[0].tensor];
  const std::vector<Array> inputs = {Array::random(x.type, ir::values_of(x.shape), 1)};
  return graph::relative_error(worker.run(model, inputs).at(0), graph::evaluate(fused.graph, inputs).at(0));
}

class CpuWorker : public testing::Test {
 protected:
  Reply measure(const Measure& trial) { return submit(*worker, {fused.target, trial}).get(); }

  TemporaryFolder folder;
  std::optional<Worker> worker{std::in_place,
                               Options{.command = marked_worker(folder.path()), .target = "cpu", .threads = 1}};
  Fused fused{dense_layers(5, {130, 70}), worker->device().target};
};

TEST_F(CpuWorker, RunsAndTimesAModelWhoseWeightsAreSentOnce) {
  RemoteBuild model(fused.build());
  EXPECT_LT(error_of_run(*worker, model, fused), 1e-6);
  const std::string stored = folder / "weft/weights";
  ASSERT_EQ(list_folder(stored).size(), 1U);

  const Benchmark times = worker->benchmark(model, {Array::random(DType::f32, {5, 130}, 1)});
  EXPECT_GT(times.median, 0);
  EXPECT_GE(times.p99, times.median);
  ASSERT_EQ(times.timeline.size(), 1U);
  EXPECT_GT(times.timeline[0].end, times.timeline[0].start);
  EXPECT_CONTAINS(message_of([&] { worker->run(model, {Array(DType::f32, {5, 131})}); }), "131");

  // Another worker finds the weights and the binaries damaged, and gets them again.
  for (const std::string& kind : {stored, folder / "weft/binaries"}) {
    for (const std::string& name : list_folder(kind)) write_file(join_path(kind, name), "damaged beyond use");
  }
  worker.emplace(Options{.command = marked_worker(folder.path()), .target = "cpu", .threads = 1});
  EXPECT_LT(error_of_run(*worker, model, fused), 1e-6);
}

TEST_F(CpuWorker, AFaultyCandidateCostsOnlyItself) {
  Measure good = default_trial(fused);
  const Measurement crash = measure(planted(good, "*(volatile int*)8 = 0;")).measurement;
  EXPECT_EQ(crash.outcome, Outcome::crashed);
  EXPECT_CONTAINS(crash.reason, "Segmentation fault");

  Measure endless = planted(good, hang);
  endless.effort.patience = 0.5;
  EXPECT_EQ(measure(endless).measurement.outcome, Outcome::timed_out);

  const Measurement idle = measure(planted(good, "")).measurement;
  EXPECT_EQ(idle.outcome, Outcome::wrong);
  EXPECT_CONTAINS(idle.reason, "350 of 350 elements differ");

  const Measurement broken = measure(planted(good, "no_such_name;")).measurement;
  EXPECT_EQ(broken.outcome, Outcome::compile_error);
  EXPECT_CONTAINS(broken.reason, "no_such_name");

  const Measurement passed = measure(good).measurement;
  EXPECT_EQ(passed.outcome, Outcome::passed) << passed.reason;
  EXPECT_GT(passed.microseconds, 0);
  EXPECT_LT(passed.error, 1e-6);

  good.problem.key += " with a wrong sample";
  good.problem.outputs[0].values[1] += 0.1;
  EXPECT_EQ(measure(good).status, Status::bad_reference);
}

TEST_F(CpuWorker, CancellingEndsAKernelThatHangs) {
  Measure endless = planted(default_trial(fused), hang);
  endless.effort.patience = 1000;
  const Progress progress;
  std::future<Reply> reply = submit(*worker, {fused.target, endless}, progress);
  ASSERT_TRUE(eventually([&] { return !processes_of(folder.path(), "weft-executor").empty(); }));
  progress.cancel();
  EXPECT_EQ(reply.get().error, ErrorKind::cancelled);
  EXPECT_EQ(measure(default_trial(fused)).measurement.outcome, Outcome::passed);
}

TEST_F(CpuWorker, NothingOutlivesAKilledWorkerAndTheNextCallStartsAnother) {
  Measure endless = planted(default_trial(fused), hang);
  endless.effort.patience = 1000;
  std::future<Reply> reply = submit(*worker, {fused.target, endless});
  ASSERT_TRUE(eventually([&] { return !processes_of(folder.path(), "weft-executor").empty(); }));
  kill(processes_of(folder.path(), "weft").at(0), SIGKILL);
  EXPECT_CONTAINS(reply.get().message, "lost the worker");
  EXPECT_TRUE(eventually([&] { return processes_of(folder.path()).empty(); }));

  RemoteBuild model(fused.build());
  EXPECT_LT(error_of_run(*worker, model, fused), 1e-6);
  worker.reset();
  EXPECT_TRUE(eventually([&] { return processes_of(folder.path()).empty(); }));
}

TEST_F(CpuWorker, TimesOneDnn) {
  const Baseline product = worker->baseline(fused.workload(), 1 << 30);
  if (product.absence.find("oneDNN 2") != std::string::npos) GTEST_SKIP() << product.absence;
  EXPECT_CONTAINS(product.library, "oneDNN 2.");
  EXPECT_EQ(product.covers, "the matmul with its bias and ReLU");
  EXPECT_GT(product.microseconds, 0);

  graph::Graph model;
  graph::Builder build(model);
  const graph::TensorId filter = build.constant(Array::random(DType::f32, {12, 4, 3, 3}, 1));
  build.output("y", build.convolution(build.input("x", DType::f32, {1, 8, 15, 15}), filter,
                                      {{2, 1}, {1, 2}, {1, 0}, {0, 2}, 2}));
  const Fused convolution(model, fused.target);
  const Baseline grouped = worker->baseline(convolution.workload(convolution.partition.groups.size() - 1), 0);
  EXPECT_EQ(grouped.covers, "the convolution alone") << grouped.absence;
}

TEST_F(CpuWorker, LetsOneDnnUseWinograd) {
  if (fused.target.architecture != "avx512") GTEST_SKIP() << "oneDNN has Winograd's algorithm only for AVX-512";
  graph::Graph model;
  graph::Builder build(model);
  const graph::TensorId filter = build.constant(Array::random(DType::f32, {64, 64, 3, 3}, 1));
  build.output(
      "y", build.convolution(build.input("x", DType::f32, {1, 64, 28, 28}), filter, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}));
  const Fused convolution(model, fused.target);
  const auto is_it = [&](const fusion::Group& group) {
    return convolution.graph.operators[group.anchor].as<graph::Convolution>() != nullptr;
  };
  const std::vector<fusion::Group>& groups = convolution.partition.groups;
  const Baseline timed =
      worker->baseline(convolution.workload(std::ranges::find_if(groups, is_it) - groups.begin()), 0);
  if (timed.absence.find("oneDNN 2") != std::string::npos) GTEST_SKIP() << timed.absence;
  EXPECT_CONTAINS(timed.covers, "Winograd");
}

/// Each kind of anchor, with the inputs that are hard to make up: a mask, positions, a divisor.
graph::Graph transformer_block() {
  graph::Graph model;
  graph::Builder build(model);
  const auto weight = [&](std::vector<int64_t> shape) {
    return build.constant(Array::random(DType::f32, std::move(shape), model.tensors.size()));
  };
  const graph::TensorId tokens = build.input("tokens", DType::i64, {37});
  graph::TensorId x =
      build.compute("gather", DType::f32, {37, 64}, {weight({50, 64}), tokens}, [](const auto& in, const auto& at) {
        return in[0]({ir::maximum(0, ir::minimum(49, ir::cast(DType::index, in[1]({at[0]})))), at[1]});
      });
  x = build.binary(ir::Op::div, build.norm(x, {1, 1e-5}),
                   build.unary(ir::Op::sqrt, build.input("scale", DType::f32, {64})));
  const auto head = [&] {
    return build.transpose(build.reshape(build.matmul(x, weight({64, 64})), {1, 37, 2, 32}), {0, 2, 1, 3});
  };
  const graph::TensorId mask =
      build.elementwise("mask", DType::f32, {build.input("mask", DType::boolean, {1, 1, 1, 37})},
                        [](const auto& in) { return ir::select(in[0], ir::real(0), ir::real(-3.4e38)); });
  const graph::TensorId attended = build.attention(head(), head(), head(), mask, {.scale = 1});
  build.output("y", build.softmax(build.reshape(build.transpose(attended, {0, 2, 1, 3}), {37, 64}), 1));
  return model;
}

TEST(SimWorker, RightGpuKernelsPassInEachPrecision) {
  Worker worker({.target = "sim"});
  for (const passes::Precision precision :
       {passes::Precision::fp16, passes::Precision::bf16, passes::Precision::tf32}) {
    const Fused fused(transformer_block(), worker.device().target, script::Registry::built_in(), precision);
    for (size_t group = 0; group < fused.partition.groups.size(); ++group) {
      const Measure trial = default_trial(fused, group);
      const std::vector<double>& samples = trial.problem.outputs[0].values;
      EXPECT_TRUE(std::all_of(samples.begin(), samples.end(), [](double x) { return std::isfinite(x); }));
      const Reply reply = submit(worker, {fused.target, trial}).get();
      EXPECT_EQ(reply.measurement.outcome, Outcome::passed)
          << fused.partition.groups[group].name << ": " << reply.message << reply.measurement.reason;
      EXPECT_EQ(reply.measurement.microseconds, 0);
    }
  }
}

TEST(SimWorker, AKernelThatFindsARangePassesWithoutSamplesOfIt) {
  Worker worker({.target = "sim"});
  graph::Graph model = dense_layers(40, {64, 72}, DType::f16);
  graph::Builder build(model);
  const graph::TensorId y = model.outputs[0].tensor;
  build.output("negated", build.unary(ir::Op::neg, y));
  build.output("scale", graph::range_parameters(build, graph::partial_ranges(build, y)));
  const Fused fused(model, worker.device().target);
  ASSERT_EQ(fused.partition.groups.size(), 1);
  const Measure trial = default_trial(fused);
  EXPECT_TRUE(trial.problem.outputs.back().values.empty());
  const Reply reply = submit(worker, {fused.target, trial}).get();
  EXPECT_EQ(reply.measurement.outcome, Outcome::passed) << reply.message << reply.measurement.reason;
}

TEST(Vendor, TheLibraryGetsTf32OnlyWhereWeftHasIt) {
  for (const passes::Precision precision : {passes::Precision::fp32, passes::Precision::tf32}) {
    const Fused fused(dense_layers(128, {256, 256}), typical_gpu("sm_90"), script::Registry::built_in(), precision);
    const Job sent = decode_job(encode(Job{fused.target, TimeBaseline{vendor_problem(fused.workload()).value()}}));
    EXPECT_EQ(coverage(std::get<TimeBaseline>(sent.request).problem).ends_with("in tf32"),
              precision == passes::Precision::tf32);
  }
}

TEST(CudaWorker, CompilesWithoutAGpuAndReportsResources) {
  Worker worker({.target = "cuda:sm_90"});
  const Device device = worker.device();
  if (device.toolchain.empty()) GTEST_SKIP() << "NVRTC is not installed";
  const plan::Build build = Fused(dense_layers(128, {256, 256}, DType::f16), device.target).build();
  const Resources resources = worker.compile(build).at(0);
  EXPECT_GE(resources.registers, 16);
  EXPECT_LE(resources.registers, 255);
  EXPECT_EQ(resources.shared_bytes, build.plan.kernels[0].shared_bytes);
  EXPECT_GE(resources.blocks, 1);
  EXPECT_TRUE(worker.binaries(build).at(0).starts_with("\177ELF"));

  plan::Build stamped = build;
  stamped.sources[0] = codegen::with_stamps(build.sources[0]);
  EXPECT_NE(worker.binaries(stamped).at(0), worker.binaries(build).at(0));
  EXPECT_EQ(worker.compile(stamped).at(0).spill_bytes, resources.spill_bytes);
}

TEST(CudaWorker, AnIllegalAccessCostsOneCandidate) {
  Worker worker({});
  const Target target = worker.device().target;
  if (!target.is_gpu()) GTEST_SKIP() << "there is no GPU";
  const Fused fused(dense_layers(128, {256, 256}, DType::f16), target);
  const Measure good = default_trial(fused);
  for (const auto& [body, outcome] : {std::pair("*(volatile int*)8 = 0;", Outcome::crashed),
                                      std::pair("for (;;) __nanosleep(9);", Outcome::timed_out)}) {
    Measure bad = good;
    codegen::Source& source = bad.candidate.sources.back();
    source.text = fmt::format("extern \"C\" __global__ void {}() {{ {} }}", source.entry, body);
    const Measurement fault = submit(worker, {target, bad}).get().measurement;
    EXPECT_EQ(fault.outcome, outcome) << fault.reason;
    const Reply after = submit(worker, {target, good}).get();
    EXPECT_EQ(after.measurement.outcome, Outcome::passed) << after.message << after.measurement.reason;
  }
  const Baseline vendor = worker.baseline(fused.workload(), 1 << 30);
  EXPECT_TRUE(vendor.microseconds > 0 || !vendor.absence.empty());
}

TEST(Worker, SaysWhyItDidNotStart) {
  const auto message_from = [](const Command& command, const std::string& target = "") {
    return message_of([&] { Worker({.command = quote_command(command), .target = target}).device(); });
  };
  EXPECT_CONTAINS(message_from({"/no/such", "worker"}), "cannot start /no/such");
  EXPECT_CONTAINS(message_from({"sh", "-c", "echo Closed for repair; exit 4"}),
                  "login banner or other text: \"Closed for repair\"");
  EXPECT_CONTAINS(message_from({"echo", "weft-worker 9.0.0 protocol 77"}), "has Weft 9.0.0 protocol 77, and this is");
  EXPECT_CONTAINS(message_from({}, "tpu"), "\"tpu\" is not a target");
}

TEST(SshWorker, NamesARefusedKeyAndAnUnknownHost) {
  if (!SshServer::obstacle().empty()) GTEST_SKIP() << SshServer::obstacle();
  const SshServer server;
  EXPECT_CONTAINS(message_of([&] { Worker({server.worker("refused")}).device(); }), "the host refused your SSH key");
  EXPECT_CONTAINS(message_of([&] { Worker({server.worker("unknown")}).device(); }), "the host's key is unknown");
}

TEST(SshWorker, InstallsItselfAndWorksBehindABanner) {
  if (!SshServer::obstacle().empty()) GTEST_SKIP() << SshServer::obstacle();
  const SshServer server("printf 'Welcome to the cluster\\nNo newline'");
  const Options options = {.command = server.worker(), .target = "cpu", .threads = 1};
  std::optional<Worker> worker(options);
  EXPECT_THROW(worker->device(), NotInstalled);
  install(options);
  const Fused fused(dense_layers(5, {130, 70}), worker->device().target);
  EXPECT_CONTAINS(worker->take_warnings().at(0), "skipped a login banner");
  RemoteBuild model(fused.build());
  EXPECT_LT(error_of_run(*worker, model, fused), 1e-6);
  worker.reset();
  EXPECT_TRUE(eventually([&] { return processes_of(server.cache_home()).empty(); }));
}

}  // namespace
}  // namespace weft::worker::test
