#include "compiler/compilation.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <unordered_set>

#include "compiler/bindings.h"
#include "compiler/candidates.h"
#include "compiler/chains.h"
#include "compiler/earlier_kernels.h"
#include "compiler/entries.h"
#include "compiler/points.h"
#include "compiler/recurrences.h"
#include "compiler/stages.h"
#include "fusion/chain.h"
#include "graph/quantiser.h"
#include "ir/print.h"
#include "schedule/links.h"
#include "support/cancellation.h"
#include "support/error.h"
#include "support/file.h"
#include "support/hash.h"
#include "support/parallel.h"

namespace weft::compiler {
namespace {

script::Registry load_registry(const Settings& settings) {
  script::Registry registry = script::Registry::built_in();
  if (is_folder(user_plugin_folder())) registry.load(user_plugin_folder());
  for (const std::string& path : settings.plugins) registry.load(path);
  return registry;
}

/// Rule-based kernels share nothing with the templates that they check, but take minutes for a large model.
script::Registry reference_templates(const graph::Graph& graph) {
  constexpr double most_rule_based_flops = 2e10;
  double total = 0;
  for (const graph::Operator& op : graph.operators) total += flops(graph, op);
  return total > most_rule_based_flops ? script::Registry::built_in() : script::Registry();
}

/// Stands for what a workload's candidates depend on, beside the workload.
std::string context_of(const Compilation& compilation) {
  const auto& [backend, name, architecture, processors, capability, threads, shared, vector, registers, l1, l2, cluster,
               vnni] = compilation.target;
  Hasher hasher;
  hasher.add(static_cast<int64_t>(backend)).add(name).add(architecture);
  for (const int64_t number : {processors, capability, threads, shared, vector, registers, l1, l2, cluster, vnni}) {
    hasher.add(number);
  }
  for (const script::Template& known : compilation.registry.templates()) hasher.add(static_cast<int64_t>(known.hash));
  return hasher.digest();
}

std::shared_ptr<const Optimised> optimise(const Import& import, const passes::Options& options,
                                          graph::ChoiceMap choices = {}) {
  choices.erase(fusion::fuse_choice);  // No pass asks, so the graph need not be made again.
  return import.remembered->optimised.get({options, choices}, [&] {
    graph::Chooser chooser(choices);
    graph::Graph graph = passes::run(import.onnx.graph, options, chooser);
    return std::make_shared<const Optimised>(Optimised{std::move(graph), chooser.points()});
  });
}

/// Gathers identical groups into kernels. One that is in `names` takes that name, and no other does.
void find_kernels(Compilation& compilation, const KernelNames& names, const Progress& progress) {
  const std::vector<fusion::Group>& groups = compilation.partition.groups;
  std::unordered_map<std::string, KernelId> by_key;
  std::unordered_map<std::string, int> namesakes;
  std::unordered_set<std::string> taken;
  for (const auto& [key, name] : names) taken.insert(name);
  const auto new_name = [&](const std::string& name) {
    for (;;) {
      const int number = ++namesakes[name];
      std::string numbered = number == 1 ? name : fmt::format("{}.{}", name, number);
      if (!taken.contains(numbered)) return numbered;
    }
  };
  for (size_t group = 0; group < groups.size(); ++group) {
    progress.checkpoint();
    schedule::Workload workload = schedule::extract(compilation.graph, compilation.partition, groups[group]);
    const auto [entry, is_new] = by_key.try_emplace(workload.key, static_cast<KernelId>(compilation.kernels.size()));
    if (is_new) {
      ModelKernel& kernel = compilation.kernels.emplace_back();
      kernel.name = names.contains(workload.key) ? names.at(workload.key) : new_name(groups[group].name);
      kernel.key = kernel_key(workload, compilation.target);
      kernel.workload = std::move(workload);
    }
    compilation.kernels[entry->second].groups.push_back(static_cast<fusion::GroupId>(group));
    compilation.kernel_of.push_back(entry->second);
  }
  renew_divided_keys(compilation);
}

/// The names that the kernels have without any decision. Numbering them afresh would rename every later namesake.
KernelNames undecided_names(const Compilation& compilation, passes::Options options, const Progress& progress) {
  options.keep_in_float32.clear();
  return compilation.import->remembered->names.get({options, context_of(compilation)}, [&] {
    Compilation plain{.target = compilation.target, .graph = optimise(*compilation.import, options)->graph};
    plain.partition = fusion::partition(plain.graph, plain.target, compilation.registry);
    find_kernels(plain, {}, progress);
    KernelNames names;
    for (const ModelKernel& kernel : plain.kernels) names[kernel.workload.key] = kernel.name;
    return names;
  });
}

void list_candidates(Compilation& compilation, const Progress& progress) {
  const std::string context = context_of(compilation);
  parallel_for(std::ssize(compilation.kernels), [&](int64_t i) {
    progress.checkpoint();
    ModelKernel& kernel = compilation.kernels[i];
    kernel.candidates = compilation.import->remembered->candidates.get(
        Hasher().add(kernel.workload.key).add(context).digest(),
        [&] { return schedule::candidates(kernel.workload, compilation.target, compilation.registry); });
    kernel.flops = schedule::flops(kernel.workload);
    kernel.bytes = schedule::bytes(kernel.workload);
  });
}

/// Winograd's method is less accurate, and transforming the weights takes longer than one run gains.
void drop_winograd(Compilation& compilation) {
  for (ModelKernel& kernel : compilation.kernels) {
    std::erase_if(kernel.candidates,
                  [](const schedule::Candidate& candidate) { return candidate.schedule == "convolution_winograd"; });
  }
}

/// Partitions again if a chain has taken in a kernel that is pinned, and adds to `overrides` what prevents that.
void keep_pinned_kernels(Compilation& compilation, const Decisions& decisions, fusion::Overrides& overrides,
                         const Progress& progress) {
  const auto is_chained = [](const graph::ChoicePoint& point) {
    return point.on && point.kind == fusion::chain_choice;
  };
  if (std::ranges::none_of(compilation.partition.choice_points, is_chained)) return;
  Compilation chained = compilation;
  Compilation apart = compilation;
  apart.partition = unchained(apart.graph, apart.target, apart.registry, overrides);
  find_kernels(chained, {}, progress);
  find_kernels(apart, {}, progress);
  list_candidates(apart, progress);
  const graph::ChoiceMap before = overrides.choices;
  unchain_pinned(chained, apart, decisions, overrides.choices);
  if (overrides.choices != before)
    compilation.partition = fusion::partition(compilation.graph, compilation.target, compilation.registry, overrides);
}

void find_fates(Compilation& compilation) {
  graph::Graph& graph = compilation.graph;
  for (const graph::OperatorId id : compilation.partition.in_place) {
    const graph::Operator& op = graph.operators[id];
    graph.history.push_back(
        {"fusion", fmt::format("`{}` needs no kernel: its producers write into its slices.", graph[op.output].name),
         op.origins});
  }
  compilation.fates.resize(compilation.import->model->onnx.graph.nodes.size());
  for (fusion::GroupId group = 0; group < std::ssize(compilation.partition.groups); ++group) {
    for (const graph::NodeId node : nodes_of(compilation, group)) compilation.fates[node].groups.push_back(group);
    for (const graph::ChoicePoint& link : links_in(compilation, group))
      graph.history.push_back({"fusion", why_chained(compilation, link), link.nodes});
  }
  for (size_t change = 0; change < graph.history.size(); ++change) {
    for (const graph::NodeId node : graph.history[change].nodes) compilation.fates[node].changes.push_back(change);
  }
}

}  // namespace

Remembered::Remembered() : stages_(std::make_unique<Stages>()) {}
Remembered::~Remembered() = default;

std::string user_plugin_folder() {
  const std::string data = environment_variable("XDG_DATA_HOME");
  return join_path(data.empty() ? join_path(environment_variable("HOME"), ".local/share") : data, "weft/plugins");
}

void ModelFile::require_unchanged() const {
  for (const FileWatch& file : files) file.require_unchanged();
}

ModelPtr open_model(const std::string& path, onnx::Faults faults) {
  ModelFile model{.path = path, .files = {FileWatch(path)}};
  model.onnx = onnx::open_model(path, faults);
  for (const std::string& file : model.onnx.data_files) model.files.emplace_back(file);
  Hasher hasher;
  hasher.add(map_file(path).bytes());
  for (const std::string& file : model.onnx.data_files) hasher.add(file_status(file).size);
  model.hash = hasher.digest();
  model.require_unchanged();
  return std::make_shared<const ModelFile>(std::move(model));
}

ImportPtr import_model(ModelPtr model, const Settings& settings, const Tensors& data, onnx::Faults faults) {
  const script::Registry registry = load_registry(settings);
  if (settings.context > 0 && !data.empty()) {
    fail(ErrorKind::invalid, "with --context the model keeps its own cache, and takes no data from files");
  }
  if (settings.context > 0) return import_decoder(std::move(model), settings, registry);
  if (settings.sequences != 1 || !settings.entry.empty()) {
    fail(ErrorKind::invalid, "--sequences and --entry are for a language model, and need --context");
  }
  onnx::ImportOptions options{.dimensions = settings.dimensions,
                              .shapes = settings.shapes,
                              .data = data,
                              .cut = settings.cut,
                              .plugins = &registry,
                              .start = settings.start,
                              .faults = faults};
  for (const auto& [input, binding] : settings.bindings) {
    options.data.try_emplace(input, read_binding(model->onnx, input, binding));
    options.bound.insert(input);
  }
  onnx::Imported imported = onnx::import_model(model->onnx, options);
  // Only an import tells the names and the roles of the dimensions, which decide where a range is tuned.
  bool moved = false;
  for (const auto& [name, extent] : first_point(imported)) {
    moved = moved || options.dimensions[name] != extent;
    options.dimensions[name] = extent;
  }
  if (moved) imported = onnx::import_model(model->onnx, options);
  model->require_unchanged();
  auto import = std::make_shared<const Import>(Import{std::move(model), std::move(imported)});
  options.plugins = nullptr;
  import->remembered->options = std::move(options);
  return import;
}

CompilationPtr compile(ImportPtr import, const Settings& settings, const Decisions& decisions, const Target& target,
                       const Progress& progress, Effort effort) {
  onnx::require_supported(import->onnx);
  const CancellationScope cancellation(progress);
  Compilation compilation{.import = std::move(import),
                          .target = target,
                          .precision = settings.precision,
                          .registry = load_registry(settings)};
  compilation.import = suited_to(target, compilation.import, compilation.registry);

  progress.report("Optimising the graph");
  const passes::Options options = {.precision = compilation.precision,
                                   .gpu = target.is_gpu(),
                                   .capability = target.capability,
                                   .fp8 = target.has_fp8(),
                                   .optimise = effort == Effort::full,
                                   .keep_in_float32 = decisions.keep_in_float32};
  if (effort == Effort::full) compilation.choices = decisions.choices;
  const auto optimised = optimise(*compilation.import, options, compilation.choices);
  compilation.graph = optimised->graph;
  progress.checkpoint();
  progress.report("Fusing operators");
  if (effort == Effort::reference) compilation.registry = reference_templates(compilation.graph);
  fusion::Overrides overrides = {.split = decisions.split,
                                 .fuse = decisions.fuse,
                                 .split_all = effort == Effort::reference,
                                 .choices = compilation.choices};
  compilation.partition = fusion::partition(compilation.graph, target, compilation.registry, overrides);
  if (!decisions.pins.empty()) keep_pinned_kernels(compilation, decisions, overrides, progress);
  compilation.choice_points = optimised->choice_points;
  std::ranges::copy(compilation.partition.choice_points, std::back_inserter(compilation.choice_points));
  const bool decided = !overrides.choices.empty() || !decisions.split.empty() || !decisions.fuse.empty() ||
                       !decisions.keep_in_float32.empty();
  find_kernels(compilation, decided ? undecided_names(compilation, options, progress) : KernelNames(), progress);
  progress.report("Listing candidates");
  list_candidates(compilation, progress);
  if (effort == Effort::reference) drop_winograd(compilation);
  find_fates(compilation);
  Decisions applicable = decisions;
  std::vector<std::string> gaps;
  if (effort == Effort::full) carry_pins(compilation, applicable, &gaps);
  compilation.stale_decisions = remove_stale(compilation, applicable);
  std::ranges::move(gaps, std::back_inserter(compilation.stale_decisions));
  compilation.import->model->require_unchanged();
  return std::make_shared<const Compilation>(std::move(compilation));
}

std::vector<graph::NodeId> nodes_of(const Compilation& compilation, fusion::GroupId group) {
  std::set<graph::NodeId> nodes;
  for (const fusion::Member& member : compilation.partition.groups[group].members) {
    const std::vector<graph::NodeId>& origins = compilation.graph.operators[member.op].origins;
    nodes.insert(origins.begin(), origins.end());
  }
  return {nodes.begin(), nodes.end()};
}

std::vector<std::string> node_names(const Compilation& compilation, fusion::GroupId group) {
  std::vector<std::string> names;
  for (const graph::NodeId node : nodes_of(compilation, group)) {
    names.push_back(compilation.import->model->onnx.graph.nodes[node].name);
  }
  return names;
}

std::set<std::string> tensors_of(const Compilation& compilation, fusion::GroupId id) {
  const graph::Graph& graph = compilation.graph;
  const fusion::Group& group = compilation.partition.groups[id];
  std::vector<graph::TensorId> tensors;
  for (const fusion::Member& member : group.members) {
    const graph::Operator& op = graph.operators[member.op];
    tensors.push_back(op.output);
    // A matmul computes in the type of its operands.
    if (op.traits().matmul_operands > 0) tensors.push_back(op.inputs[0]);
  }

  // A cast may be one that the lower precision brought, and so go with it. What it reads stands for it.
  const graph::Uses uses(graph);
  std::set<std::string> names;
  for (graph::TensorId tensor : tensors) {
    const graph::OperatorId producer = uses.producer[tensor];
    if (producer >= 0 && graph.operators[producer].label == "cast") tensor = graph.operators[producer].inputs[0];
    if (!graph[tensor].constant) names.insert(graph[tensor].name);
  }
  return names;
}

std::string problem_text(const ModelKernel& kernel) {
  const graph::Operator& anchor = kernel.workload.anchor_op();
  if (graph::rounds_in_blocks(anchor)) return graph::Matmul::problem_text(kernel.workload.graph, anchor);
  std::string text;
  for (const graph::OperatorId stage : schedule::stages_of(kernel.workload)) {
    text += (text.empty() ? "" : " → ") +
            graph::problem_text(kernel.workload.graph, kernel.workload.graph.operators[stage]);
  }
  return text;
}

std::string describe(const Compilation& compilation) { return describe(*compilation.import, compilation.precision); }

std::string describe(const Import& import, passes::Precision precision) {
  std::string text(precision == passes::Precision::model ? "the model's types" : name_of(precision));
  if (const auto& decoder = import.decoder) {
    text += fmt::format(", {} with a context of {}", import.entry, decoder->generation.context);
  }
  for (const onnx::BoundDimension& dimension : import.onnx.dimensions) {
    text += fmt::format(", {}={}", dimension.name, to_string(dimension.extent));
  }
  return text;
}

std::vector<std::string> remove_stale(const Compilation& compilation, Decisions& decisions) {
  std::unordered_set<std::string_view> tensors;
  for (const graph::Graph* graph : {&compilation.import->onnx.graph, &compilation.graph}) {
    for (const graph::Tensor& tensor : graph->tensors) tensors.insert(tensor.name);
  }
  std::vector<std::string> sentences;
  const auto sift = [&](std::set<std::string>& names, std::string_view decision) {
    std::erase_if(names, [&](const std::string& name) {
      if (tensors.contains(name)) return false;
      sentences.push_back(
          fmt::format("The decision to {} `{}` no longer applies: there is no such tensor.", decision, name));
      return true;
    });
  };
  sift(decisions.split, "split at");
  sift(decisions.fuse, "fuse at");
  sift(decisions.keep_in_float32, "keep float32 for");
  graph::ChoiceMap applicable;
  for (const graph::ChoicePoint& point : compilation.choice_points) {
    if (const auto on = graph::find_choice(decisions.choices, point.kind, point.tensor))
      applicable[point.kind][point.tensor] = *on;
  }
  for (const auto& [kind, answers] : decisions.choices) {
    for (const auto& [tensor, on] : answers) {
      // Only the tuner sets `fuse` here, and a user's split takes the place of its point.
      if (kind == fusion::fuse_choice || graph::find_choice(applicable, kind, tensor)) continue;
      sentences.push_back(
          fmt::format("The choice of {} at `{}` no longer applies: there is no such choice point.", kind, tensor));
    }
  }
  decisions.choices = std::move(applicable);

  std::erase_if(decisions.pins, [&](const auto& entry) {
    const auto& [key, pin] = entry;
    const auto kernel = std::ranges::find(compilation.kernels, key, &ModelKernel::key);
    const std::string obstacle = kernel == compilation.kernels.end()
                                     ? "no kernel does the same work at these shapes, on this target"
                                     : obstacle_to(compilation, *kernel, pin.schedule);
    if (obstacle.empty()) return false;
    sentences.push_back(
        fmt::format("The pin of {} to '{}' no longer applies: {}.", pin.kernel, to_string(pin.schedule), obstacle));
    return true;
  });
  return sentences;
}

}  // namespace weft::compiler
