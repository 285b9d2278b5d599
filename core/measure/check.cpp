#include "measure/check.h"

#include <algorithm>
#include <set>

#include "fusion/chain.h"
#include "graph/evaluate.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "measure/sample_problems.h"
#include "script/copy.h"
#include "support/error.h"
#include "support/file.h"
#include "tuner/client/worker.h"

namespace weft::measure {
namespace {

using graph::Array;
using graph::TensorId;

constexpr double f32_tolerance = 1e-4;
constexpr double f16_tolerance = 5e-3;

bool is_anchored_at(const schedule::Workload& workload, TensorId tensor) {
  return workload.original[workload.anchor_op().output] == tensor;
}

std::string problem_text(const schedule::Workload& workload) {
  std::string text;
  for (const TensorId input : workload.anchor_op().inputs) {
    const graph::Tensor& tensor = workload.graph[input];
    text += fmt::format("{}{}{}", text.empty() ? "" : ", ", name_of(tensor.type), ir::to_string(tensor.shape));
  }
  return text;
}

/// Whether the kernel takes the sample.
bool instantiates(const script::Template& kernel, const Sample& sample) {
  const graph::Uses uses(sample.graph);
  std::vector<graph::OperatorId> stages;
  for (graph::OperatorId id = 0; id <= uses.producer[sample.anchor]; ++id) {
    if (fusion::stage_kind(sample.graph, sample.graph.operators[id])) stages.push_back(id);
  }
  const auto chain = fusion::chain_of(sample.graph, uses, stages);
  const auto form =
      chain ? chain->form : graph::form(sample.graph, sample.graph.operators[uses.producer[sample.anchor]]);
  if (!form) return false;
  const script::Problem problem =
      fusion::problem_of(sample.graph, *form, kernel.gpu ? typical_gpu("sm_90") : host_cpu());
  const std::vector<script::Point> points = script::enumerate(kernel, problem);
  const auto live = std::ranges::find(points, "", &script::Point::rejection);
  if (live == points.end()) return false;
  try {
    script::instantiate(kernel, problem, live->choices);
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return false;
  }
}

class KernelChecker {
 public:
  KernelChecker(const script::Registry& registry, const script::Template& kernel, client::Worker& worker,
                const Progress& progress)
      : registry_(registry),
        worker_(worker),
        progress_(progress),
        target_(worker.device(progress).target),
        result_{kernel.name, kernel.gpu} {}

  KernelCheck run(const std::vector<Sample>& samples, size_t most_candidates) && {
    // Some kernels take only problems that fill the device, which the samples do on a small one.
    for (const int64_t processors : {target_.processors, int64_t{2}}) {
      target_.processors = processors;
      for (size_t i = 0; i < samples.size() && result_.fault.empty(); ++i) check(samples[i], most_candidates);
      if (result_.problems > 0) break;
    }
    if (result_.problems == 0) result_.fault = "it takes none of the sample problems: " + rejection_;
    return std::move(result_);
  }

 private:
  void check(const Sample& sample, size_t most_candidates) {
    const fusion::Partition partition = fusion::partition(sample.graph, target_, registry_, sample.overrides);
    const auto group = std::ranges::find_if(partition.groups, [&](const fusion::Group& candidate) {
      return sample.graph.operators[candidate.anchor].output == sample.anchor;
    });
    ensure(group != partition.groups.end(), "the sample for {} has no anchor", result_.kernel);
    const schedule::Workload workload = schedule::extract(sample.graph, partition, *group);
    std::vector<schedule::Candidate> live = schedule::candidates(workload, target_, registry_);
    std::erase_if(live, [&](const schedule::Candidate& candidate) {
      if (candidate.schedule == result_.kernel && !candidate.rejection.empty()) rejection_ = candidate.rejection;
      return candidate.schedule != result_.kernel || !candidate.rejection.empty();
    });

    std::vector<Array> inputs;
    for (const graph::Port& port : sample.graph.inputs) {
      const graph::Tensor& input = sample.graph[port.tensor];
      inputs.push_back(Array::random(input.type, ir::values_of(input.shape), 3 + inputs.size()));
    }
    const Array expected = graph::evaluate(sample.graph, inputs).front();
    const int before = result_.candidates;
    const size_t count = std::min(live.size(), most_candidates);
    for (size_t i = 0; i < count && result_.fault.empty(); ++i) {
      const schedule::Candidate& candidate = live[i * live.size() / count];
      const std::string fault = fault_of(sample, partition, candidate, inputs, expected);
      if (!fault.empty())
        result_.fault = fmt::format("{} on {}: {}", to_string(candidate), problem_text(workload), fault);
    }
    if (result_.candidates > before) ++result_.problems;
  }

  std::string fault_of(const Sample& sample, const fusion::Partition& partition, const schedule::Candidate& candidate,
                       const std::vector<Array>& inputs, const Array& expected) {
    progress_.report("Checking " + result_.kernel);
    const auto choose = [&](const schedule::Workload& workload) {
      return is_anchored_at(workload, sample.anchor) ? candidate : schedule::reference_candidate(workload, target_);
    };
    std::optional<client::RemoteBuild> model;
    try {
      model.emplace(plan::build(sample.graph, partition, target_, registry_, choose));
      ++result_.candidates;
      const double error = graph::relative_error(worker_.run(*model, inputs, progress_).front(), expected);
      result_.error = std::max(result_.error, error);
      if (error <= (sample.type == DType::f32 ? f32_tolerance : f16_tolerance)) return {};
      return fmt::format("its result differs from the definition's, with a relative error of {:.2g}", error);
    } catch (const Error& error) {
      if (model && error.kind() != ErrorKind::cancelled) return error.what();
      if (error.kind() != ErrorKind::unsupported) throw;
      rejection_ = error.what();
      return {};
    }
  }

  const script::Registry& registry_;
  client::Worker& worker_;
  const Progress& progress_;
  Target target_;
  KernelCheck result_;
  std::string rejection_;
};

}  // namespace

bool PluginCheck::passed() const {
  return std::ranges::all_of(kernels, [](const KernelCheck& kernel) { return kernel.fault.empty(); });
}

PluginCheck check_plugin(const Environment& environment, const std::string& path, int most_candidates,
                         const Progress& progress) {
  script::Registry registry = script::Registry::built_in();
  const std::vector<std::string> files = registry.load(path);
  PluginCheck check;
  for (const script::Formula& formula : registry.formulas()) {
    if (std::ranges::count(files, formula.file) == 0) continue;
    samples_for(formula.name, registry);
    check.operators.push_back(formula.name);
  }
  client::Worker simulator({environment.worker, environment.cache, "sim"});
  client::Worker processor({environment.worker, environment.cache, "cpu"});
  for (const script::Template& kernel : registry.templates()) {
    const std::vector<std::string> used = script::files_of(kernel);
    if (std::ranges::find_first_of(used, files) == used.end()) continue;
    check.kernels.push_back(KernelChecker(registry, kernel, kernel.gpu ? simulator : processor, progress)
                                .run(samples_for(kernel.form, registry), most_candidates));
  }
  if (check.operators.empty() && check.kernels.empty())
    fail(ErrorKind::invalid, "{} has no operator and no kernel", path);
  return check;
}

std::vector<KernelId> kernels_using(const Compilation& compilation, const PluginCheck& plugin) {
  std::set<std::string> names(plugin.operators.begin(), plugin.operators.end());
  for (const KernelCheck& kernel : plugin.kernels) names.insert(kernel.kernel);
  std::vector<KernelId> result;
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    const compiler::ModelKernel& kernel = compilation.kernels[id];
    bool uses = false;
    for (const schedule::Candidate& candidate : kernel.candidates) uses |= names.contains(candidate.schedule);
    for (graph::NodeId node : compiler::nodes_of(compilation, kernel.groups.front())) {
      uses |= names.contains(onnx::qualified_type(compilation.import->model->onnx.graph.nodes[node]));
    }
    if (uses) result.push_back(id);
  }
  return result;
}

void proofread(const script::Registry& registry, const std::string& file) {
  for (const script::Formula& formula : registry.formulas()) {
    if (formula.file == file) samples_for(formula.name, registry);
  }
  for (const script::Template& kernel : registry.templates()) {
    if (kernel.file != file) continue;
    for (const Sample& sample : samples_for(kernel.form, registry)) {
      if (instantiates(kernel, sample)) break;
    }
  }
}

std::string plugin_path(const Settings& settings, const std::string& file) {
  std::vector<std::string> places = {compiler::user_plugin_folder()};
  places.insert(places.end(), settings.plugins.begin(), settings.plugins.end());
  std::string path;
  for (const std::string& place : places) {
    const std::string candidate = join_path(is_folder(place) ? place : parent_path(place), file);
    if (exists(candidate)) path = candidate;
  }
  return path;
}

}  // namespace weft::measure
