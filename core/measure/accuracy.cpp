// Comparing a compilation's values with the reference's: at its outputs, and after each kernel.

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>

#include "graph/quantiser.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "measure/generation.h"
#include "measure/parts.h"
#include "support/parallel.h"

namespace weft::measure {
namespace {

/// The limit of the relative error, from the narrowest type that the compilation computes in.
double default_tolerance(const Compilation& compilation) {
  const auto stores = [&](DType type) {
    return std::ranges::any_of(compilation.graph.operators,
                               [&](const graph::Operator& op) { return compilation.graph[op.output].type == type; });
  };
  if (stores(DType::bf16) || compilation.precision == passes::Precision::bf16) return 1e-1;
  if (std::ranges::any_of(compilation.graph.operators, graph::rounds_in_blocks)) return 2e-2;
  if (stores(DType::f16) || stores(DType::e4m3) || compilation.precision == passes::Precision::fp16) return 2e-2;
  return compilation.precision == passes::Precision::tf32 ? 1e-2 : 1e-4;
}

std::string type_text(const graph::Array& array) {
  return fmt::format("{}{}", name_of(array.type()), ir::to_string(ir::make_shape(array.shape())));
}

/// With `by_element`, floats also pass if each is within the tolerance of ONNX's own tests. An output near zero has no
/// useful relative error, and published outputs are often rounded to that tolerance.
OutputError compare(const std::string& name, const graph::Array& actual, const graph::Array& expected, double limit,
                    bool by_element) {
  const bool exact = !is_float(actual.type());
  OutputError result{.name = name, .limit = exact ? 0 : limit};
  if (actual.shape() != expected.shape() || exact == is_float(expected.type())) {
    result.error = result.largest = INFINITY;
    result.note = fmt::format("it is {}, and {} was expected", type_text(actual), type_text(expected));
    return result;
  }
  int64_t outliers = 0;
  for (int64_t i = 0; i < actual.size(); ++i) {
    const double value = actual.real_at(i);
    const double wanted = expected.real_at(i);
    const bool same = exact ? actual.at(i).integer == expected.at(i).integer
                            : value == wanted || (std::isnan(value) && std::isnan(wanted));
    if (same) continue;
    const double difference = std::isfinite(value - wanted) ? std::abs(value - wanted) : INFINITY;
    result.largest = std::max(result.largest, difference);
    if (exact || std::isinf(difference) || difference > 1e-7 + 1e-3 * std::abs(wanted)) ++outliers;
  }
  result.error = graph::relative_error(actual, expected);
  result.passed = exact ? outliers == 0 || limit >= 1 : result.error <= limit || (by_element && outliers == 0);
  if (exact && outliers > 0) result.note = fmt::format("{} of {} elements differ", outliers, actual.size());
  return result;
}

/// The group that has `op` as its anchor or in its epilogue, or -1.
fusion::GroupId owner_of(const fusion::Partition& partition, graph::OperatorId op) {
  const auto owns = [&](const fusion::Member& member) {
    return member.op == op && member.role != fusion::Role::prologue;
  };
  for (fusion::GroupId group = 0; group < std::ssize(partition.groups); ++group) {
    if (std::ranges::any_of(partition.groups[group].members, owns)) return group;
  }
  return -1;
}

/// A graph and a partition with the same groups as the compilation's, and then one more for each of `tensors`,
/// which copies it to a new output. Each is a view of what is stored, of what an epilogue can store, or of an input
/// that is quantised where it is read.
std::pair<graph::Graph, fusion::Partition> with_probes(const Compilation& compilation,
                                                       const std::vector<graph::TensorId>& tensors) {
  graph::Graph graph = compilation.graph;
  fusion::Partition partition = compilation.partition;
  graph::Builder builder(graph);
  const auto lay_out = [&](graph::TensorId tensor) {
    const ir::Shape& shape = graph[tensor].shape;
    partition.layouts[tensor] = {tensor, 0, ir::contiguous_strides(shape), ir::element_count(shape)};
  };
  const graph::Uses uses(compilation.graph);
  for (const graph::TensorId tensor : tensors) {
    fusion::Group group{"probe"};
    graph::TensorId source = tensor;
    for (; !partition.layouts.contains(source) && compilation.graph.operators[uses.producer[source]].traits().view;
         source = compilation.graph.operators[uses.producer[source]].inputs[0]) {
      group.members.insert(group.members.begin(), {uses.producer[source], fusion::Role::prologue});
    }
    group.inputs = {source};
    if (!partition.layouts.contains(source)) {
      const graph::OperatorId quantiser = uses.producer[source];
      if (const fusion::GroupId owner = owner_of(partition, quantiser); owner >= 0) {
        partition.groups[owner].outputs.push_back(source);
        lay_out(source);
      } else {
        group.members.insert(group.members.begin(), {quantiser, fusion::Role::prologue});
        group.inputs = compilation.graph.operators[quantiser].inputs;
      }
    }
    const graph::TensorId copy =
        builder.elementwise("probe", graph[tensor].type == DType::e4m3 ? DType::f16 : graph[tensor].type, {tensor},
                            [](const std::vector<ir::Expr>& elements) { return elements[0]; });
    graph.outputs.push_back({graph[copy].name, copy});
    group.anchor = static_cast<graph::OperatorId>(graph.operators.size() - 1);
    group.members.push_back({group.anchor, fusion::Role::anchor});
    group.outputs = {copy};
    partition.groups.push_back(std::move(group));
    lay_out(copy);
  }
  return {std::move(graph), std::move(partition)};
}

/// The tensors that a probe can see, and that a quantiser gives in the import.
std::vector<graph::TensorId> quantised_tensors(const Compilation& compilation) {
  const graph::Graph& imported = compilation.import->onnx.graph;
  std::set<std::string> names;
  for (const graph::Operator& op : imported.operators) {
    if (graph::is_quantiser(imported, op)) names.insert(imported[op.output].name);
  }
  const graph::Graph& graph = compilation.graph;
  const std::vector<bool> visible = visible_at_end(graph);
  std::vector<bool> seen(graph.tensors.size());
  std::vector<graph::TensorId> tensors;
  for (const graph::Operator& op : graph.operators) {
    seen[op.output] = compilation.partition.layouts.contains(op.output) ||
                      (op.traits().view ? seen[op.inputs[0]] : graph::is_quantiser(graph, op));
    if (seen[op.output] && visible[op.output] && names.contains(graph[op.output].name)) tensors.push_back(op.output);
  }
  return tensors;
}

/// For each tensor, the values of the first namesake in `values` that it leads to through elementwise operators. A
/// quantiser that the passes dropped has the codes of the next, wherever that does not clamp them.
std::vector<const graph::Array*> later_values(const graph::Graph& graph, const Tensors& values) {
  std::vector<const graph::Array*> later(graph.tensors.size());
  for (const graph::Operator& op : std::views::reverse(graph.operators)) {
    if (const auto namesake = values.find(graph[op.output].name); namesake != values.end())
      later[op.output] = &namesake->second;
    if (op.traits().elementwise && graph[op.inputs[0]].shape == graph[op.output].shape)
      later[op.inputs[0]] = later[op.output];
  }
  return later;
}

/// Makes the quantisers of `reference` break their ties as their namesakes in `values` did.
/// Each gains an output, which counts the elements that this changes.
void follow_ties(graph::Graph& reference, const Tensors& values, double limit) {
  graph::Builder builder(reference);
  const std::vector<bool> visible = visible_at_end(reference);
  // Of equal quantisers of one tensor, the passes keep only the first.
  std::unordered_map<graph::TensorId, const graph::Array*> by_input;
  const std::vector<const graph::Array*> later = later_values(reference, values);
  for (graph::Operator& op : std::exchange(reference.operators, {})) {
    const graph::Array* other = nullptr;
    if (graph::is_quantiser(reference, op)) {
      const auto namesake = values.find(reference[op.output].name);
      if (namesake != values.end()) by_input[op.inputs[0]] = &namesake->second;
      other = by_input[op.inputs[0]] != nullptr ? by_input[op.inputs[0]] : later[op.output];
    }
    if (other != nullptr && arithmetic_type(other->type()) == reference[op.output].type && visible[op.output] &&
        std::ranges::none_of(reference[op.output].shape,
                             [&](const ir::Expr& extent) { return is_found(reference, extent); })) {
      builder.set_block(op.block);
      const graph::TensorId changed = graph::append_following(builder, std::move(op), *other, limit);
      builder.output(reference[changed].name, changed);
    } else {
      reference.operators.push_back(std::move(op));
    }
  }
}

struct Expectation {
  std::vector<graph::Array> outputs;
  std::string source;  ///< As `Verification::reference`.
};

/// Runs `reference`, the compilation's import with some outputs, with the ties of the compilation's own kernels.
Expectation expect(Session& session, const Compilation& compilation, const Document& document, Import reference,
                   const Tensors& inputs, double limit, const Progress& progress) {
  const size_t count = reference.onnx.graph.outputs.size();
  const std::vector<graph::TensorId> quantised = quantised_tensors(compilation);
  int64_t elements = 0;
  if (!quantised.empty()) {
    const std::vector<graph::Array> arrays = probe(session, compilation, document, inputs, quantised, progress);
    Tensors values;
    for (size_t i = 0; i < arrays.size(); ++i) {
      values[compilation.graph[quantised[i]].name] = arrays[i];
      elements += arrays[i].size();
    }
    follow_ties(reference.onnx.graph, values, limit);
  }
  Expectation result{run_reference(session, std::make_shared<const Import>(std::move(reference)), inputs, progress),
                     "the unoptimised graph on the CPU"};
  int64_t changed = 0;
  for (size_t i = count; i < result.outputs.size(); ++i) changed += result.outputs[i].at(0).integer;
  result.outputs.resize(count);
  if (changed > 0) {
    result.source +=
        fmt::format(", with ties rounded as the kernels did in {} of {} quantised values", changed, elements);
  }
  return result;
}

/// The imported graph, with `tensors` of the optimised one as its outputs. Most have a namesake there. One that a pass
/// made, such as a merged product, is computed by its own definition from those that have, at full width.
Import reference_for(const Compilation& compilation, const std::vector<graph::TensorId>& tensors) {
  const graph::Graph& optimised = compilation.graph;
  Import reference = *compilation.import;
  graph::Graph& graph = reference.onnx.graph;
  const std::vector<graph::TensorId> controlled = controlled_tensors(graph);
  for (const graph::Operator& op : graph.operators) {
    if (std::ranges::count(controlled, op.output) > 0) continue;
    graph.tensors[op.output].type = arithmetic_type(graph[op.output].type);
  }
  std::unordered_map<std::string, graph::TensorId> namesakes;
  for (const graph::Port& port : graph.inputs) namesakes[graph[port.tensor].name] = port.tensor;
  for (const graph::Operator& op : graph.operators) namesakes[graph[op.output].name] = op.output;

  graph::Builder builder(graph);
  std::unordered_map<graph::TensorId, graph::TensorId> twins;
  for (size_t i = 0; i < optimised.inputs.size(); ++i) twins[optimised.inputs[i].tensor] = graph.inputs[i].tensor;
  for (const graph::Control& control : optimised.controls) {
    if (const auto* move = control.as<graph::Move>()) twins[move->to] = move->to;  // The passes keep ids.
  }
  const std::vector<bool> visible = visible_at_end(optimised);
  const std::vector<bool> visible_before = visible_at_end(graph);
  for (const graph::Operator& op : optimised.operators) {
    if (!visible[op.output]) continue;
    const graph::Tensor& result = optimised[op.output];
    const auto namesake = namesakes.find(result.name);
    if (namesake != namesakes.end() && visible_before[namesake->second] &&
        graph[namesake->second].shape == result.shape) {
      twins[op.output] = namesake->second;
      continue;
    }
    std::vector<graph::TensorId> inputs;
    for (const graph::TensorId input : op.inputs) {
      const graph::Tensor& tensor = optimised[input];
      const graph::TensorId twin = tensor.constant ? builder.constant(tensor.constant) : twins.at(input);
      inputs.push_back(builder.cast(twin, arithmetic_type(tensor.type)));
    }
    twins[op.output] = builder.compute(op.label, arithmetic_type(result.type), result.shape, inputs,
                                       [&](const auto& /*sources*/, const auto& /*axes*/) { return op.body; });
    graph.operators.back().kind = op.kind;
  }
  graph.outputs.clear();
  for (const graph::TensorId tensor : tensors) graph.outputs.push_back({optimised[tensor].name, twins.at(tensor)});
  return reference;
}

void assess(TensorAccuracy& accuracy, const graph::Array& actual, const graph::Array& expected) {
  accuracy.error = graph::relative_error(actual, expected);
  for (int64_t i = 0; i < actual.size(); ++i) {
    const double value = actual.real_at(i);
    if (std::isfinite(value)) {
      accuracy.magnitude = std::max(accuracy.magnitude, std::abs(value));
    } else if (std::isfinite(expected.real_at(i))) {
      ++accuracy.overflows;
    }
  }
}

/// Adds `note` to each output that failed by its values.
Verification with_note(Verification verification, const std::string& note) {
  for (OutputError& output : verification.outputs) {
    if (output.passed || !std::isfinite(output.error) || note.empty()) continue;
    output.note += (output.note.empty() ? "" : "; ") + note;
  }
  return verification;
}

/// Notes the integer outputs that fail in a model that sorts, and returns whether there are any.
bool note_changed_order(Verification& verification, const graph::Graph& graph,
                        const std::vector<graph::Array>& outputs) {
  const auto sorts = [](const graph::Operator& op) { return op.as<graph::Sort>() != nullptr; };
  if (std::ranges::none_of(graph.operators, sorts)) return false;
  bool found = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    OutputError& output = verification.outputs[i];
    if (output.passed || is_float(outputs[i].type()) || !std::isfinite(output.error)) continue;
    output.note +=
        ". The model sorts, and scores that almost tie can change places. Try --data with clearer scores, or accept "
        "any order with --tolerance 1";
    found = true;
  }
  return found;
}

/// The inputs, with the last two bits of each float32 changed.
Tensors nudged(Tensors inputs) {
  for (auto& [name, given] : inputs) {
    if (given.type() != DType::f32) continue;
    graph::Array changed(given.type(), given.shape());
    for (int64_t i = 0; i < given.size(); ++i)
      changed.set(i, {.real = given.real_at(i) * (i % 2 == 0 ? 1 + 0x1p-22 : 1 - 0x1p-22)});
    given = std::move(changed);
  }
  return inputs;
}

/// Notes each output that fails by about as much as the reference itself moves, from `own` to `moved`. It returns
/// whether that explains all the failures.
bool note_amplified_rounding(Verification& verification, const std::vector<graph::Array>& own,
                             const std::vector<graph::Array>& moved) {
  bool explains_all = true;
  for (size_t i = 0; i < verification.outputs.size(); ++i) {
    OutputError& output = verification.outputs[i];
    if (output.passed) continue;
    const bool comparable = is_float(own[i].type()) && own[i].shape() == moved[i].shape();
    const double movement = comparable ? graph::relative_error(moved[i], own[i]) : 0;
    if (!std::isfinite(movement) || movement < output.limit / 2 || output.error > 30 * movement) {
      explains_all = false;
      continue;
    }
    output.note = fmt::format(
        "the model amplifies rounding: a change in the last bits of its inputs moves the "
        "reference by {:.1e}. To accept that, give --tolerance {:.1g}",
        movement, 3 * std::max(output.error, movement));
  }
  return explains_all;
}

}  // namespace

std::vector<graph::Array> probe(Session& session, const Compilation& compilation, const Document& document,
                                const Tensors& inputs, const std::vector<graph::TensorId>& tensors,
                                const Progress& progress) {
  const std::vector<graph::Array> ordered = ordered_inputs(compilation.graph, inputs);
  client::Worker& runner = session.parts().runner_for(compilation.target, progress);
  const auto [graph, partition] = with_probes(compilation, tensors);
  client::RemoteBuild model(build_plan(compilation, document, graph, partition, ordered));
  const std::vector<graph::Array> outputs = runner.run(model, ordered, progress);
  return {outputs.end() - std::ssize(tensors), outputs.end()};
}

std::vector<graph::Array> run_reference(Session& session, const ImportPtr& import, const Tensors& inputs,
                                        const Progress& progress) {
  const Document plain{.settings = {.target = "cpu"}};
  const Target cpu = session.target_for(plain, progress).target;
  return run(session, *compile(import, plain, cpu, progress, compiler::Effort::reference), plain, inputs, progress);
}

Verification check_outputs(Session& session, const Compilation& compilation, const Document& document, const Data& data,
                           const std::vector<graph::Array>& outputs, double tolerance, const Progress& progress) {
  const bool given = !data.expected.empty();
  if (given && data.expected.size() != outputs.size()) {
    fail(ErrorKind::invalid, "the model has {} outputs, and the data has values for {}", outputs.size(),
         data.expected.size());
  }
  const double limit = tolerance > 0 ? tolerance : default_tolerance(compilation);
  const auto compare_with = [&](const Expectation& expected) {
    Verification verification{expected.source};
    if (!data.partly_expected.empty())
      verification.reference = "the expected outputs, and for the rest " + expected.source;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = compilation.graph.outputs[i].name;
      const auto own = data.partly_expected.find(name);
      const graph::Array& wanted = own == data.partly_expected.end() ? expected.outputs[i] : own->second;
      verification.outputs.push_back(compare(name, outputs[i], wanted, limit, tolerance == 0));
    }
    return verification;
  };
  const auto compare_with_own = [&] {
    return compare_with(expect(session, compilation, document, *compilation.import, data.inputs, limit, progress));
  };
  const bool has_ties = !quantised_tensors(compilation).empty();
  if (given) {
    return with_note(
        compare_with({data.expected, "the expected outputs"}),
        has_ties ? "the model quantises, so ties may have fallen otherwise: check it without expected outputs" : "");
  }

  const tuner::Reference choice = session.environment().reference;
  const auto is_explained = [&](Verification& failed) {
    if (note_changed_order(failed, compilation.graph, outputs)) return true;
    const auto reference = [&](const Tensors& in) { return run_reference(session, compilation.import, in, progress); };
    return !has_ties && std::isfinite(failed.error()) &&
           note_amplified_rounding(failed, reference(data.inputs), reference(nudged(data.inputs)));
  };
  const auto judge_by_own = [&] {
    Verification result = compare_with_own();
    if (!result.passed()) is_explained(result);
    return result;
  };
  if (choice == tuner::Reference::weft) return judge_by_own();
  const OnnxRuntimeOutputs theirs = run_onnx_runtime(session, compilation, data.inputs, progress);
  if (!theirs.obstacle.empty()) {
    const std::string complaint = "ONNX Runtime cannot be the reference. " + theirs.obstacle;
    if (choice == tuner::Reference::onnx_runtime) throw Error(ErrorKind::failed, complaint);
    if (theirs.failed) session.parts().warnings.push_back(complaint);
    return judge_by_own();
  }
  Verification verification = compare_with({theirs.outputs, "ONNX Runtime " + theirs.version});
  if (verification.passed()) return verification;
  if (choice == tuner::Reference::best && std::ranges::count(compilation.graph.symbols, graph::random_symbol()) > 0) {
    session.parts().warnings.emplace_back(
        "The model draws random numbers, and ONNX Runtime draws others, so the reference is Weft's own");
    return judge_by_own();
  }
  if (is_explained(verification)) return verification;

  // Weft's own reference shares the import, so it tells a fault of the kernels from a different reading of the model.
  Verification second = compare_with_own();
  if (!second.passed()) return verification;
  if (has_ties && choice == tuner::Reference::best && std::isfinite(verification.error())) {
    session.parts().warnings.push_back(fmt::format(
        "ONNX Runtime's outputs differ by {:.1e}. The model quantises, and ties that fall otherwise can explain a few "
        "percent, so the reference is Weft's own",
        verification.error()));
    return second;
  }
  return with_note(
      std::move(verification),
      "the kernels agree with the unoptimised graph (--reference weft), so the import or ONNX Runtime is at fault");
}

Verification verify(Session& session, const Compilation& compilation, const Document& document, const Data& data,
                    double tolerance, const Progress& progress) {
  if (compilation.import->decoder) return verify_generation(session, compilation, document, tolerance, progress);
  const std::vector<graph::Array> outputs = run(session, compilation, document, data.inputs, progress);
  return check_outputs(session, compilation, document, data, outputs, tolerance, progress);
}

AccuracyTrace trace_accuracy(Session& session, const Compilation& compilation, const Document& document,
                             const Data& data, double tolerance, const Progress& progress) {
  AccuracyTrace trace{.limit = tolerance > 0 ? tolerance : default_tolerance(compilation)};
  // What a loop or a branch computes inside is seen only in its results.
  const std::vector<bool> visible = visible_at_end(compilation.graph);
  std::vector<graph::TensorId> stored;
  for (fusion::GroupId group = 0; group < std::ssize(compilation.partition.groups); ++group) {
    for (const graph::TensorId tensor : compilation.partition.groups[group].outputs) {
      if (!visible[tensor]) continue;
      stored.push_back(tensor);
      trace.tensors.push_back({group, compilation.graph[tensor].name});
    }
  }

  const std::vector<graph::Array> actual = probe(session, compilation, document, data.inputs, stored, progress);
  const Expectation expected =
      expect(session, compilation, document, reference_for(compilation, stored), data.inputs, trace.limit, progress);

  progress.report("Comparing tensors");
  parallel_for(std::ssize(stored), [&](int64_t i) {
    progress.checkpoint();
    assess(trace.tensors[i], actual[i], expected.outputs[i]);
  });
  const auto first = std::ranges::find_if(trace.tensors, [&](const TensorAccuracy& tensor) {
    return tensor.overflows > 0 || !(tensor.error <= trace.limit);
  });
  if (first != trace.tensors.end()) trace.first_divergence = first - trace.tensors.begin();
  trace.remedy = find_remedy(session, compilation, document, data.inputs, trace, expected.outputs, progress);
  return trace;
}

}  // namespace weft::measure
