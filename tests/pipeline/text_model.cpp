#include "pipeline/text_model.h"

#include <onnx/defs/parser.h>

#include <algorithm>
#include <array>
#include <utility>

#include "decoder/decoder.h"
#include "graph/evaluate.h"
#include "schedule/harness.h"
#include "support/error.h"
#include "support/file.h"
#include "support/hash.h"

namespace weft::test {
namespace {

using graph::Array;

double deviation_of(const TextModel& model, const std::string& name, double otherwise) {
  const auto given = model.deviations.find(name);
  return given == model.deviations.end() ? otherwise : given->second;
}

::onnx::TensorProto weight_for(const TextModel& model, const ::onnx::ValueInfoProto& input) {
  ::onnx::TensorProto weight;
  weight.set_name(input.name());
  weight.set_data_type(input.type().tensor_type().elem_type());
  for (const auto& dimension : input.type().tensor_type().shape().dim()) weight.add_dims(dimension.dim_value());
  const DType type = weight.data_type() == ::onnx::TensorProto::FLOAT16 ? DType::f16
                     : weight.data_type() == ::onnx::TensorProto::INT8  ? DType::i8
                                                                        : DType::f32;
  const Array values = model.values.contains(input.name())
                           ? model.values.at(input.name())
                           : Array::random(type, {weight.dims().begin(), weight.dims().end()}, hash64(input.name()),
                                           deviation_of(model, input.name(), 0.25));
  weight.set_raw_data(values.bytes().data(), values.bytes().size());
  return weight;
}

schedule::Candidate untuned(const schedule::Workload& workload, const Target& target) {
  return schedule::candidates(workload, target, script::Registry::built_in()).front();
}

}  // namespace

TextModel::TextModel(std::string graph, passes::Precision precision)
    : options{.precision = precision}, target(schedule::test::small_hopper()), text_(std::move(graph)) {}

graph::Graph TextModel::imported() const {
  ::onnx::ModelProto model;
  const std::string text = R"(<ir_version: 8, opset_import: ["" : 17]> g )" + text_;
  const auto status = ::onnx::OnnxParser::Parse(model, text.c_str());
  ensure(status.IsOK(), "{}", status.ErrorMessage());
  ::onnx::GraphProto& graph = *model.mutable_graph();
  const auto declared = graph.input();
  graph.clear_input();
  for (const ::onnx::ValueInfoProto& input : declared) {
    if (input.name().starts_with('w')) {
      *graph.add_initializer() = weight_for(*this, input);
    } else {
      *graph.add_input() = input;
    }
  }
  for (::onnx::ValueInfoProto& output : *graph.mutable_output()) output.clear_type();
  const onnx::Model parsed = onnx::parse_model(model.SerializeAsString());
  if (context > 0) {
    const TemporaryFolder without_configuration;
    const decoder::Decoder whole = decoder::recognise(parsed, without_configuration / "model.onnx",
                                                      {.context = context, .precision = options.precision});
    return import_entry(whole, usual_entry(whole, "step")).graph;
  }
  onnx::Imported result = onnx::import_model(parsed, {.dimensions = ranges, .recurrent_loops = recurrent_loops});
  onnx::require_supported(result);
  return std::move(result.graph);
}

graph::Graph TextModel::optimised() const {
  passes::Options for_target = options;
  for_target.gpu = target.is_gpu();
  for_target.fp8 = target.has_fp8();
  graph::Chooser chooser(overrides.choices);
  return passes::run(imported(), for_target, chooser);
}

DType TextModel::type_of(const std::string& tensor) const {
  const graph::Graph graph = optimised();
  const auto found = std::ranges::find(graph.tensors, tensor, &graph::Tensor::name);
  ensure(found != graph.tensors.end(), "there is no tensor `{}`", tensor);
  return found->type;
}

std::string TextModel::changes(const std::string& pass) const {
  std::string text;
  for (const graph::Change& change : optimised().history) {
    if (change.pass == pass) text += (text.empty() ? "" : " ") + change.description;
  }
  return text;
}

fusion::Partition TextModel::partition(const graph::Graph& graph) const {
  return fusion::partition(graph, target, script::Registry::built_in(), overrides);
}

std::string TextModel::groups() const {
  std::string text;
  for (const fusion::Group& group : partition(optimised()).groups) text += (text.empty() ? "" : " ") + group.name;
  return text;
}

std::string TextModel::reason(const std::string& tensor) const {
  const graph::Graph graph = optimised();
  for (const fusion::Boundary& boundary : partition(graph).boundaries) {
    if (graph[boundary.tensor].name == tensor) return boundary.reason;
  }
  return "";
}

std::string TextModel::reasons() const {
  std::string text;
  for (const fusion::Boundary& boundary : partition(optimised()).boundaries) text += boundary.reason + "\n";
  return text;
}

std::vector<ir::Kernel> TextModel::kernels() const {
  const graph::Graph graph = optimised();
  const fusion::Partition parts = partition(graph);
  std::vector<ir::Kernel> all;
  for (const fusion::Group& group : parts.groups) {
    const schedule::Workload workload = schedule::extract(graph, parts, group);
    const auto program = schedule::lower(workload, untuned(workload, target), target, script::Registry::built_in());
    all.insert(all.end(), program.kernels.begin(), program.kernels.end());
  }
  return all;
}

std::vector<Array> TextModel::inputs(const graph::Graph& graph) const {
  std::vector<Array> arrays;
  for (const graph::Port& port : graph.inputs) {
    const graph::Tensor& input = graph[port.tensor];
    arrays.push_back(values.contains(port.name) ? values.at(port.name)
                                                : Array::random(input.type, ir::values_of(input.shape),
                                                                hash64(port.name), deviation_of(*this, port.name, 1)));
  }
  return arrays;
}

std::vector<Array> TextModel::run() const {
  const graph::Graph graph = optimised();
  const plan::Build build = plan::build(graph, partition(graph), target, script::Registry::built_in(),
                                        [&](const schedule::Workload& workload) { return untuned(workload, target); });
  return schedule::test::run(graph, build, {.target = target, .inputs = inputs(graph)});
}

double TextModel::error() const {
  TextModel file = *this;
  file.context = 0;  // The evaluator writes to no cache, so a step is compared with the model that has ports for it.
  graph::Graph reference = file.imported();
  for (const graph::Operator& op : reference.operators) {
    reference.tensors[op.output].type = arithmetic_type(reference[op.output].type);
  }
  const std::vector<Array> expected = graph::evaluate(reference, inputs(reference));
  const std::vector<Array> actual = run();
  double worst = 0;
  for (size_t i = 0; i < actual.size(); ++i) worst = std::max(worst, graph::relative_error(actual[i], expected[i]));
  return worst;
}

double TextModel::error_on_both() const {
  TextModel on_cpu = *this;
  on_cpu.target = host_cpu();
  return std::max(error(), on_cpu.error());
}

std::string repeated(int count, const std::string& step) {
  std::string text;
  for (int i = 0; i < count; ++i) text += fmt::format(fmt::runtime(step), i, i + 1) + " ";
  return text;
}

std::string decoder_text() {
  return R"((int64[batch, tokens] input_ids, int64[batch, total] attention_mask, float[batch, 1, past, 16] past_key,
      float[batch, 1, past, 16] past_value, float[40, 32] w_table, float[32, 64] w_qkv, float[32, 40] w_head)
      => (float logits, float present_key, float present_value) <int64[1] one = {1}, int64 second = {1}> {
        count = ReduceSum<keepdims = 0>(attention_mask, one) last = Sub(count, one) last32 = Cast<to = 6>(last)
        shape = Shape(attention_mask) total = Gather(shape, second) total32 = Cast<to = 6>(total)
        x = Gather(w_table, input_ids) qkv = MatMul(x, w_qkv)
        a, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
            qkv, , , past_key, past_value, last32, total32)
        logits = MatMul(a, w_head) })";
}

void as_step(TextModel& model) {
  model.context = 16;
  const auto fixed = &onnx::Extent::fixed;
  model.ranges = {{"batch", fixed(1)}, {"tokens", fixed(1)}, {"past", fixed(4)}, {"total", fixed(5)}};

  const graph::Graph step = model.optimised();
  const graph::Tensor& state = step[step.inputs.back().tensor];
  const Array cache = Array::random(state.type, ir::values_of(state.shape), 1);
  std::array<std::vector<double>, 2> past;  // A token's key and its value lie side by side.
  for (int64_t i = 0; i < int64_t{4} * 32; ++i) past.at(i / 16 % 2).push_back(cache.real_at(i));
  model.values = {{"tokens", Array::of(DType::i32, {1}, {7})},
                  {"lengths", Array::of(DType::i32, {1}, {5})},
                  {"slots", Array::of(DType::i32, {1}, {0})},
                  {step.inputs.back().name, cache},
                  {"input_ids", Array::of(DType::i64, {1, 1}, {7})},
                  {"attention_mask", Array::of(DType::i64, {1, 5}, {1, 1, 1, 1, 1})},
                  {"past_key", Array::of(DType::f32, {1, 1, 4, 16}, past[0])},
                  {"past_value", Array::of(DType::f32, {1, 1, 4, 16}, past[1])}};
}

}  // namespace weft::test
