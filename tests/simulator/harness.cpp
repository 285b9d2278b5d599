#include "simulator/harness.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "ir/rewrite.h"
#include "ir/serialize.h"
#include "ir/shape.h"
#include "script/registry.h"
#include "simulator/simulate.h"
#include "support/error.h"

namespace weft::simulator {
namespace {

using ir::Expr;

class Flattener {
 public:
  ir::Buffer flat(const ir::Buffer& buffer) {
    ir::Buffer& result = buffers_[buffer];
    if (!result)
      result = ir::make_buffer(buffer->name, buffer->type, {ir::element_count(buffer->shape)}, buffer->scope);
    return result;
  }

  void flatten(ir::Block& block) {
    for (ir::Statement& statement : block) std::visit([this](auto& node) { flatten(node); }, statement.node);
  }

 private:
  void flatten(Expr& expr) {
    expr = ir::rewrite(expr, [&](const Expr& node) {
      if (!node->buffer || node->buffer->scope == ir::Scope::tensor_map) return node;
      const auto make = node->op == ir::Op::load ? ir::load : ir::address;
      return make(flat(node->buffer), {ir::flatten(node->args, node->buffer->shape)});
    });
  }
  void flatten(ir::Let& let) { flatten(let.value); }
  void flatten(ir::Declare& declare) { declare.buffer = flat(declare.buffer); }
  void flatten(ir::For& loop) { flatten(loop.body); }
  void flatten(ir::Perform& perform) { flatten(perform.call); }

  void flatten(ir::Store& store) {
    store = {flat(store.buffer), {ir::flatten(store.indices, store.buffer->shape)}, store.value};
    flatten(store.indices[0]);
    flatten(store.value);
  }

  void flatten(ir::If& branch) {
    flatten(branch.condition);
    flatten(branch.then);
    flatten(branch.otherwise);
  }

  std::map<ir::Buffer, ir::Buffer> buffers_;
};

}  // namespace

Tensor output_tensor(std::vector<int64_t> shape) {
  const int64_t count = ir::value_of(ir::element_count(ir::make_shape(shape)));
  return {DType::f32, std::move(shape), std::vector<float>(count, NAN)};
}

Tensor random_tensor(DType type, std::vector<int64_t> shape) {
  Tensor tensor = output_tensor(std::move(shape));
  tensor.type = type;
  std::mt19937 random(tensor.values.size());
  for (float& value : tensor.values) value = static_cast<float>(random() % 9) - 4;
  return tensor;
}

ir::Kernel lower_script(const std::string& source, const std::vector<Tensor>& operands) {
  script::Registry registry;
  registry.add("test.weft", source);
  const script::Template& schedule = registry.templates().at(0);
  script::Problem problem = {.target = typical_gpu("sm_90", Backend::sim)};
  for (const Tensor& operand : operands) problem.operands.push_back({operand.type, ir::make_shape(operand.shape)});
  script::Instance instance = script::instantiate(schedule, problem, {});

  Flattener flattener;
  ir::Kernel& kernel = instance.kernel;
  for (size_t i = 0; i < operands.size(); ++i) {
    kernel.globals.push_back({flattener.flat(instance.operands[i]), schedule.parameters[i].output});
  }
  for (ir::SharedBuffer& shared : kernel.shared) shared.buffer = flattener.flat(shared.buffer);
  for (ir::TensorMap& map : kernel.tensor_maps) {
    map.source = flattener.flat(map.source);
    map.strides = ir::contiguous_strides(map.extents);
  }
  flattener.flatten(kernel.body);
  return kernel;
}

std::vector<float> run_script(const std::string& source, const std::vector<Tensor>& operands) {
  std::vector<std::vector<std::byte>> memory;
  for (const auto& [type, shape, values] : operands) {
    std::vector<std::byte>& bytes = memory.emplace_back(values.size() * size_of(type));
    for (size_t i = 0; i < values.size(); ++i) ir::write_scalar(&bytes[i * size_of(type)], type, {.real = values[i]});
  }
  // The `sim` device runs a kernel from its serialised form, so every test does too.
  simulate(ir::deserialize(ir::serialize(lower_script(source, operands))), {memory.begin(), memory.end()}, {});
  std::vector<float> result(operands.back().values.size());
  std::ranges::copy(memory.back(), std::as_writable_bytes(std::span(result)).begin());
  return result;
}

std::string edited(std::string source, std::string_view from, std::string_view to) {
  const size_t place = source.find(from);
  ensure(place != std::string::npos && place == source.rfind(from), "`{}` must occur once", from);
  return source.replace(place, from.size(), to);
}

testing::AssertionResult faults(const std::string& source, const std::vector<Tensor>& operands,
                                const std::vector<std::string>& phrases) {
  try {
    run_script(source, operands);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const auto is_said = [&](const std::string& phrase) { return message.find(phrase) != std::string_view::npos; };
    if (error.kind() == ErrorKind::failed && std::ranges::all_of(phrases, is_said)) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it failed otherwise: " << message;
  }
  return testing::AssertionFailure() << "it ran without a fault";
}

}  // namespace weft::simulator
