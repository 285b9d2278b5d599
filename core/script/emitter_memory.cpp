#include <algorithm>
#include <bit>
#include <utility>

#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "script/emitter.h"

namespace weft::script {
namespace {

using ir::Expr;
using Role = Tensor::Role;

constexpr int64_t max_register_elements = int64_t{1} << 16;
constexpr int64_t max_shared_elements = int64_t{1} << 28;
constexpr int64_t max_alignment = 1024;
constexpr size_t max_map_rank = 5;

/// Too large a tensor is a matter of the problem's size, and so only rejects the candidate.
int64_t count_elements(const std::string& name, const ir::Shape& shape, int64_t limit) {
  int64_t count = 1;
  for (const Expr& extent : shape) {
    if (extent->value.integer > limit / count) {
      fail(ErrorKind::unsupported, "`{}` would have more than {} elements", name, limit);
    }
    count *= extent->value.integer;
  }
  return count;
}

ir::Shape constant_shape(std::span<const Value> extents) {
  ir::Shape shape;
  for (const Value& extent : extents) {
    const int64_t number = to_constant(extent, "an extent");
    if (number < 1) mistake("an extent must be at least 1, but is {}", number);
    shape.emplace_back(number);
  }
  return shape;
}

ir::Indices indices_into(const Tensor& tensor, std::span<const Value> values) {
  const ir::BufferInfo& buffer = *tensor.buffer;
  if (values.size() != buffer.shape.size()) {
    mistake("`{}` has {} dimensions, but is given {} indices", buffer.name, buffer.shape.size(), values.size());
  }
  ir::Indices indices;
  for (const Value& value : values) indices.push_back(to_index(value, "an index"));
  return indices;
}

}  // namespace

bool Emitter::check_definition(const std::string& name, const Expr& definition) const {
  for (const Expr& variable : ir::free_variables(definition)) {
    if (ir::is_symbol(variable) || ir::axis_position(variable)) continue;
    mistake("`{}` is defined apart from any kernel, so it cannot depend on `{}`", name, variable->name);
  }
  bool constant = true;
  ir::visit(definition, [&](const Expr& node) {
    if (node->op == ir::Op::call)
      mistake("`{}` is defined apart from any kernel, so it cannot use `{}`", name, node->name);
    if (node->buffer == nullptr) return;
    const Tensor& read = *std::ranges::find(tensors_, node->buffer, &Tensor::buffer);
    if (read.role == Role::local) mistake("`{}` may read only inputs and packs, not `{}`", name, node->buffer->name);
    constant = constant && read.constant;
  });
  return constant;
}

const Tensor* Emitter::add_operand(const Parameter& parameter, const Operand& operand) {
  const DType type = parameter.output ? arithmetic_type(operand.type) : operand.type;
  const ir::Buffer& buffer = instance_.operands.emplace_back(ir::make_buffer(parameter.name, type, operand.shape));
  return add_tensor({buffer, parameter.output ? Role::output : Role::input, operand.constant, parameter.strided,
                     operand.written && parameter.strided});
}

const Tensor* Emitter::add_registers(const std::string& name, DType type, std::span<const Value> extents) {
  const ir::Buffer buffer = ir::make_buffer(name, type, constant_shape(extents), ir::Scope::registers);
  count_elements(name, buffer->shape, max_register_elements);
  emit({ir::Declare{buffer}});
  return add_tensor({buffer});
}

const Tensor* Emitter::add_shared(const std::string& name, DType type, std::span<const Value> extents,
                                  const Value& alignment) {
  require_statements();
  if (type == DType::index) mistake("shared memory cannot hold `index`, whose width varies: use `i32` or `i64`");
  int64_t multiple = std::max<int64_t>(16, target_.vector_bytes);
  if (alignment.get<std::monostate>() == nullptr) {
    multiple = to_constant_in(alignment, {size_of(type), max_alignment}, "an alignment");
    if (!std::has_single_bit(static_cast<uint64_t>(multiple))) mistake("an alignment must be a power of two");
  }
  const ir::Buffer buffer = ir::make_buffer(name, type, constant_shape(extents), ir::Scope::shared);
  ir::Kernel& kernel = instance_.kernel;
  const int64_t offset = (kernel.shared_bytes + multiple - 1) / multiple * multiple;
  kernel.shared.push_back({buffer, offset});
  kernel.shared_bytes = offset + count_elements(name, buffer->shape, max_shared_elements) * size_of(type);
  return add_tensor({buffer});
}

const Tensor* Emitter::add_global(const std::string& name, DType type, std::span<const Value> extents) {
  require_statements();
  if (type == DType::index) mistake("global memory cannot hold `index`, whose width varies: use `i32` or `i64`");
  ir::Shape shape;
  for (const Value& extent : extents) shape.push_back(to_extent(extent));
  return add_tensor({instance_.packs.emplace_back(Pack{ir::make_buffer(name, type, shape), {}}).buffer});
}

const Tensor* Emitter::add_pack(const std::string& name, DType type, std::span<const Value> extents,
                                const std::function<Value(const ir::Indices&)>& body) {
  require_statements();
  if (type == DType::index) mistake("a pack cannot hold `index`, whose width varies: use `i32` or `i64`");
  ir::Shape shape;
  for (const Value& extent : extents) shape.push_back(to_extent(extent));
  without_statements_ = in_a_pack;
  const Expr element = to_expr(body(ir::axes_of(shape)), type, "the pack's element");
  without_statements_ = {};
  const bool constant = check_definition(name, element);
  instance_.packs.push_back({ir::make_buffer(name, type, shape), element});
  return add_tensor({instance_.packs.back().buffer, Role::pack, constant, true});
}

Value Emitter::add_tensor_map(const Tensor& tensor, std::vector<int> box, int swizzle,
                              std::optional<ir::Im2col> im2col) {
  require_statements();
  const ir::BufferInfo& viewed = *tensor.buffer;
  const size_t rank = viewed.shape.size();
  if (!tensor.strided) mistake("a tensor map needs a `strided` operand or a pack, and `{}` is neither", viewed.name);
  if (im2col ? rank != 4 : rank == 0 || rank > max_map_rank) {
    mistake("this kind of tensor map cannot have the {} dimensions of `{}`", rank, viewed.name);
  }
  if (!im2col && box.size() != rank)
    mistake("`{}` has {} dimensions, but the box has {}", viewed.name, rank, box.size());
  if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128) {
    mistake("a swizzle must be 0, 32, 64 or 128 bytes, but is {}", swizzle);
  }
  const ir::Buffer handle = ir::make_buffer(viewed.name + "_map", viewed.type, {}, ir::Scope::tensor_map);
  instance_.kernel.tensor_maps.push_back({.handle = handle,
                                          .source = tensor.buffer,
                                          .extents = viewed.shape,
                                          .box = std::move(box),
                                          .swizzle = swizzle,
                                          .im2col = im2col});
  return TensorMapValue{ir::address(handle, {}), rank};
}

Value Emitter::load(const Tensor& tensor, std::span<const Value> indices) const {
  if (without_statements_ == before_launch) mistake("`{}` cannot be read before `launch`", tensor.buffer->name);
  if (tensor.role == Role::output) mistake("`{}` is an `out` operand, which is never read", tensor.buffer->name);
  return ir::load(tensor.buffer, indices_into(tensor, indices));
}

Value Emitter::address(const Tensor& tensor, std::span<const Value> indices) const {
  Expr place = ir::address(tensor.buffer, indices_into(tensor, indices));
  if (tensor.buffer->scope == ir::Scope::shared) return place;
  return Place{&tensor, place};
}

void Emitter::store(const Tensor& tensor, std::span<const Value> indices, const Value& value) {
  if ((tensor.role == Role::input && !tensor.written) || tensor.role == Role::pack) {
    mistake("`{}` can only be read", tensor.buffer->name);
  }
  emit({ir::Store{tensor.buffer, indices_into(tensor, indices), to_expr(value, tensor.buffer->type, "the value")}});
}

}  // namespace weft::script
