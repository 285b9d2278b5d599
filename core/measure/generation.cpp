#include "measure/generation.h"

#include <algorithm>
#include <map>
#include <random>

#include "compiler/entries.h"
#include "compiler/points.h"
#include "export/trial.h"
#include "ir/rewrite.h"
#include "measure/tied_tables.h"
#include "plan/entries.h"
#include "protocol/data.h"
#include "runtime/generator.h"
#include "tuner/packing.h"

namespace weft::measure {
namespace {

using graph::Array;

Array integers(DType type, std::vector<int64_t> shape, const std::function<int64_t(int64_t)>& value_at) {
  Array values(type, std::move(shape));
  for (int64_t i = 0; i < values.size(); ++i) values.set(i, {.integer = value_at(i)});
  return values;
}

Array random_ids(std::vector<int64_t> shape, int64_t vocabulary, uint64_t seed) {
  std::mt19937_64 random(seed);
  return integers(DType::i32, std::move(shape), [&](int64_t) { return static_cast<int64_t>(random() % vocabulary); });
}

struct Expected {
  Array values;
  std::string source;
};

/// One output of a file, compiled as any other model is.
Expected plain_output(Session& session, const Compilation& compilation, const Document& document,
                      const compiler::ModelPtr& model, const Tensors& inputs, const std::string& output,
                      const Progress& progress) {
  Settings settings{.plugins = document.settings.plugins};
  const tuner::Reference choice = session.environment().reference;
  if (choice != tuner::Reference::weft) {
    const Compilation plain{.import = compiler::import_model(model, settings, inputs),
                            .registry = compilation.registry};
    const OnnxRuntimeOutputs theirs = run_onnx_runtime(session, plain, inputs, progress);
    if (theirs.obstacle.empty()) {
      const std::vector<graph::Port>& ports = plain.import->onnx.graph.outputs;
      return {theirs.outputs.at(std::ranges::find(ports, output, &graph::Port::name) - ports.begin()),
              "ONNX Runtime " + theirs.version};
    }
    const std::string complaint = "ONNX Runtime cannot be the reference. " + theirs.obstacle;
    if (choice == tuner::Reference::onnx_runtime) throw Error(ErrorKind::failed, complaint);
    if (theirs.failed) session.parts().warnings.push_back(complaint);
  }
  settings.cut = {output};
  return {run_reference(session, compiler::import_model(model, settings, inputs), inputs, progress).at(0),
          "the unoptimised graph on the CPU"};
}

}  // namespace

plan::Build build_entries(Session& session, const Compilation& compilation, const Document& document,
                          const Progress& progress) {
  const decoder::Decoder& whole = *compilation.import->decoder;
  const std::vector<CompilationPtr> others = other_points(compilation, document.settings, document.decisions, progress);
  std::vector<tuner::TunedPoint> points;
  for (const decoder::Entry& entry : entries_of(whole, compilation.target.is_gpu())) {
    const auto other = std::ranges::find(others, entry, [](const CompilationPtr& x) { return entry_of(*x->import); });
    tuner::TunedPoint& point = points.emplace_back(tuner::TunedPoint{&compilation, document});
    if (other == others.end()) continue;
    point.compilation = other->get();
    point.document.results = session.recall(**other, document, progress);
  }
  follow_packing(points);
  std::vector<plan::EntryBuild> builds;
  std::optional<TiedTables> tables;
  for (const tuner::TunedPoint& point : points) {
    std::optional<plan::Build> build;
    if (!tables) tables.emplace(build.emplace(build_model(*point.compilation, point.document, progress)).weights);
    const std::optional<Compilation> tied = tables->redirect(*point.compilation);
    if (tied || !build) build = build_model(tied ? *tied : *point.compilation, point.document, progress);
    const auto [name, tokens] = entry_of(*point.compilation->import);
    builds.push_back({name, tokens.min, tokens.max, std::move(*build)});
  }
  plan::Build build = plan::join_entries(std::move(builds), states_of(whole));
  build.plan.generation = whole.generation;
  return build;
}

std::vector<Array> trial_inputs(const Import& import, int64_t tokens) {
  const runtime::Generation& generation = import.decoder->generation;
  const int64_t count = std::min(tokens, generation.context);
  // One run of the reference serves all sequences, so they stay on one side of a rotary switch.
  const int64_t turn = generation.rotary_switch;
  const int64_t least = turn < count - 2 ? turn : 0;
  const int64_t most = (turn < count - 2 ? count : std::min(count, turn)) - 2;
  const auto length_of = [&](int64_t sequence) {
    return sequence == 0 ? most : least + 1 + (sequence - 1) * 7 % (most - least);
  };
  std::vector<Array> inputs = {random_ids({count}, generation.vocabulary, 1),
                               integers(DType::i32, {generation.sequences}, length_of)};
  if (generation.source_tokens > 0) {
    inputs.push_back(Array::random(generation.source_type, generation.source_shape, 2));
  } else if (!generation.source_shape.empty()) {
    inputs.push_back(random_ids({count / 2 + 1}, generation.source_vocabulary, 2));
  }
  return inputs;
}

Verification check_trial(Session& session, const Compilation& compilation, const Document& document,
                         const std::vector<Array>& outputs, double tolerance, const Progress& progress) {
  const Import& import = *compilation.import;
  const std::vector<Array> inputs = trial_inputs(import);
  std::optional<Array> encoded;
  if (import.decoder->encoder) {
    const compiler::ModelPtr encoder = compiler::open_model(import.decoder->encoder->path);
    encoded =
        plain_output(session, compilation, document, encoder, decoder::encoder_inputs(encoder->onnx, inputs.at(2)),
                     encoder->onnx.graph.outputs.at(0).name, progress)
            .values;
  }
  const onnx::Model& model = import.model->onnx;
  const Array used =
      integers(DType::i32, {inputs[1].at(0).integer + 2}, [&](int64_t i) { return inputs[0].at(i).integer; });
  const Expected all = plain_output(session, compilation, document, import.model,
                                    decoder::first_inputs(model, used, encoded ? &*encoded : nullptr),
                                    decoder::logits_of(model).name, progress);
  const int64_t vocabulary = import.decoder->generation.vocabulary;
  const std::vector<int64_t> positions = exporting::trial_positions(inputs);
  Array expected(DType::f32, {std::ssize(positions), vocabulary});
  for (int64_t i = 0; i < expected.size(); ++i) {
    expected.set(i, {.real = all.values.real_at(positions[i / vocabulary] * vocabulary + i % vocabulary)});
  }
  // The tolerance follows the types that a step computes in.
  const CompilationPtr step = import.entry == "step"
                                  ? nullptr
                                  : other_points(compilation, document.settings, document.decisions, progress).at(0);
  Verification verification = check_outputs(session, step ? *step : compilation, document, {.expected = {expected}},
                                            outputs, tolerance, progress);
  verification.reference = all.source;
  return verification;
}

Verification verify_generation(Session& session, const Compilation& compilation, const Document& document,
                               double tolerance, const Progress& progress) {
  client::Worker& runner = session.parts().runner_for(compilation.target, progress);
  client::RemoteBuild model(build_entries(session, compilation, document, progress));
  const std::vector<Array> outputs = runner.run(model, trial_inputs(*compilation.import), progress);
  compilation.import->model->require_unchanged();
  return check_trial(session, compilation, document, outputs, tolerance, progress);
}

Data entry_data(const Import& import) {
  const runtime::Generation& generation = import.decoder->generation;
  const graph::Graph& graph = import.onnx.graph;
  const int64_t tokens = entry_of(import).tokens.typical.value_or(entry_of(import).tokens.max);
  const int64_t source_length = generation.source_tokens > 0 ? generation.source_tokens
                                : import.entry == "encode"   ? tokens
                                                             : generation.context;
  const std::map<std::string, int64_t> lengths = {{"lengths", import.entry == "prompt" ? tokens : generation.context},
                                                  {"source_lengths", source_length}};
  Data data{.random = true};
  std::map<std::pair<DType, std::vector<int64_t>>, Array> drawn;  // The layers' caches share their values.
  for (const graph::Port& port : graph.inputs) {
    const DType type = graph[port.tensor].type;
    const std::vector<int64_t> shape = ir::values_of(graph[port.tensor].shape);
    Array& values = data.inputs[port.name];
    if (port.name == "slots") {
      values = integers(type, shape, std::identity());
    } else if (lengths.contains(port.name)) {
      values = integers(type, shape, [&](int64_t) { return lengths.at(port.name); });
    } else if (port.name == "settings") {
      constexpr std::array<double, runtime::setting::count> usual = {1.25, 1, 50, 0.9, 1.1};
      values = Array(type, shape);
      for (int64_t i = 0; i < values.size(); ++i) values.set(i, {.real = usual[i % usual.size()]});
    } else if (type == DType::i32) {
      values = random_ids(shape, port.name == "source" ? generation.source_vocabulary : generation.vocabulary, 1);
    } else {
      if (!drawn.contains({type, shape})) {
        drawn[{type, shape}] = protocol::make_values({.type = type, .shape = shape, .seed = drawn.size()});
      }
      values = drawn[{type, shape}];
    }
  }
  return data;
}

}  // namespace weft::measure
