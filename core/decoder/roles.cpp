#include "decoder/roles.h"

#include <algorithm>
#include <optional>

#include "ir/rewrite.h"
#include "onnx/structure.h"
#include "support/error.h"

namespace weft::decoder {
namespace {

using graph::Array;
using onnx::Declaration;

bool mentions(const std::string& name, std::string_view word) { return name.find(word) != std::string::npos; }
size_t rank_of(const Declaration& port) { return port.shape ? port.shape->size() : 0; }

/// The role that an operator's definition gives to an input that it reads directly.
std::optional<Role> role_by_reader(const onnx::Body& body, const std::string& input) {
  struct Use {
    std::string_view type;
    size_t position;
    Role role;
  };
  constexpr std::array<Use, 4> uses = {{{"TensorScatter", 2, Role::past_length},
                                        {"Attention", 6, Role::total_length},
                                        {"com.microsoft.GroupQueryAttention", 5, Role::last_position},
                                        {"com.microsoft.GroupQueryAttention", 6, Role::total_length}}};
  for (const onnx::Node& node : body.nodes) {
    for (const auto& [type, position, role] : uses) {
      if (position < node.inputs.size() && node.inputs[position] == input && qualified_type(node) == type) return role;
    }
  }
  return std::nullopt;
}

std::optional<Role> role_of(const onnx::Body& body, const Declaration& input, bool has_tokens) {
  if (!input.type || !input.shape) return std::nullopt;
  const size_t rank = rank_of(input);
  const bool of_source = mentions(input.name, "encoder") || mentions(input.name, "cross");
  if (mentions(input.name, "mask")) {
    return rank == 2 ? std::optional(of_source ? Role::source_mask : Role::mask) : std::nullopt;
  }
  if (*input.type == DType::boolean) return rank <= 1 ? std::optional(Role::has_past) : std::nullopt;
  if (is_float(*input.type)) {
    if (rank == 4) return of_source ? Role::source_past : Role::past;
    return rank == 3 && of_source ? std::optional(Role::source) : std::nullopt;
  }
  if (const std::optional<Role> role = role_by_reader(body, input.name)) return role;
  if (mentions(input.name, "pos") && (rank == 1 || rank == 2)) return Role::positions;
  return rank == 2 && !has_tokens ? std::optional(Role::tokens) : std::nullopt;
}

/// The axis that counts tokens, and the name of its extent. Any other open axis is the batch.
std::optional<std::pair<size_t, std::string>> token_axis(Role role, size_t rank) {
  switch (role) {
    case Role::tokens:
    case Role::positions: return {{rank - 1, new_symbol}};
    case Role::past: return {{2, past_symbol}};
    case Role::source_past: return {{2, source_symbol}};
    case Role::source:
    case Role::source_mask: return {{1, source_symbol}};
    case Role::mask: return {{1, past_symbol + " + " + new_symbol}};
    default: return std::nullopt;
  }
}

int64_t integer_of(const onnx::Node& node, const std::string& name) {
  const auto found = std::ranges::find(node.attributes, name, &onnx::Attribute::name);
  const int64_t* value = found == node.attributes.end() ? nullptr : std::get_if<int64_t>(&found->value);
  return value == nullptr ? 0 : *value;
}

/// GenAI leaves the size of a cache's heads open. The matmul that takes the attention's result shows it.
std::optional<int64_t> head_size_of(const onnx::Body& body, const std::string& cache) {
  std::string tensor = cache;
  int64_t heads = 0;
  for (const onnx::Node& node : body.nodes) {
    if (node.outputs.empty() || std::ranges::count(node.inputs, tensor) == 0) continue;
    if (heads == 0) heads = integer_of(node, "num_heads");
    if (heads <= 0) return std::nullopt;
    if (node.type == "MatMulNBits") return integer_of(node, "K") / heads;
    if (node.type == "MatMul") {
      const auto weight = std::ranges::find(body.initializers, node.inputs.back(), &onnx::StoredTensor::name);
      if (weight == body.initializers.end() || weight->shape.size() != 2) return std::nullopt;
      return weight->shape[0] / heads;
    }
    tensor = node.outputs[0];
  }
  return std::nullopt;
}

std::vector<onnx::Dimension> declared_shape(const onnx::Model& model, const Declaration& input, Role role) {
  std::vector<onnx::Dimension> shape = input.shape.value();
  if (role == Role::past && !shape[3].size) shape[3].size = head_size_of(model.graph, input.name);
  return shape;
}

Array converted(const Array& values, DType type, std::vector<int64_t> shape) {
  Array result(type, std::move(shape));
  for (int64_t i = 0; i < result.size(); ++i) result.set(i, ir::convert(values.at(i), values.type(), type));
  return result;
}

}  // namespace

bool takes_cache(const onnx::Model& model) {
  const auto count = [&](Role role) {
    return std::ranges::count(model.graph.inputs, role,
                              [&](const Declaration& input) { return role_of(model.graph, input, false); });
  };
  return count(Role::past) >= 2 && count(Role::tokens) > 0;
}

std::vector<Role> roles_of(const onnx::Model& model) {
  const std::vector<Declaration>& inputs = model.graph.inputs;
  if (!takes_cache(model)) {
    fail(ErrorKind::unsupported,
         "--context is for a decoder that takes token ids and its past keys and values as inputs, and this model does "
         "not. Export it with its cache, as with Optimum's `--task text-generation-with-past`");
  }
  std::vector<Role> roles;
  for (const Declaration& input : inputs) {
    const std::optional<Role> role = role_of(model.graph, input, std::ranges::count(roles, Role::tokens) > 0);
    if (!role) {
      fail(ErrorKind::unsupported,
           "the input `{}`, {}, is none of a decoder's token ids, mask, positions, lengths and cache", input.name,
           to_string(input));
    }
    roles.push_back(*role);
  }
  return roles;
}

const Declaration& logits_of(const onnx::Model& model) {
  const std::vector<Declaration>& outputs = model.graph.outputs;
  auto found = std::ranges::find_if(outputs, [](const Declaration& output) { return mentions(output.name, "logits"); });
  if (found == outputs.end()) found = std::ranges::find(outputs, 3, rank_of);
  if (found == outputs.end()) fail(ErrorKind::unsupported, "the model has no output of logits");
  return *found;
}

std::string present_of(const onnx::Model& model, const std::string& input) {
  // As "past_key_values.0.encoder.key" and "present.0.encoder.key", the two differ only before the layer's number.
  const auto tail = [](const std::string& name) {
    return name.substr(std::min(name.find_first_of("0123456789"), name.size()));
  };
  for (const Declaration& output : model.graph.outputs) {
    if (!tail(input).empty() && tail(output.name) == tail(input)) return output.name;
  }
  fail(ErrorKind::unsupported, "no output gives the values of `{}`: take Optimum's decoder_model_merged.onnx", input);
}

onnx::Model for_one_sequence(onnx::Model model, const std::vector<Role>& roles) {
  for (size_t i = 0; i < roles.size(); ++i) {
    Declaration& input = model.graph.inputs[i];
    std::vector<onnx::Dimension>& shape = input.shape.emplace(declared_shape(model, input, roles[i]));
    const auto counted = token_axis(roles[i], shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (counted && counted->first == axis) {
        shape[axis] = {std::nullopt, counted->second};
      } else if (axis == 0) {
        shape[axis] = {1, ""};
      } else if (!shape[axis].size) {
        fail(ErrorKind::unsupported, "the input `{}`, {}, leaves `{}` open", input.name, to_string(input),
             shape[axis].name);
      }
    }
  }
  for (onnx::Node& node : model.graph.nodes) {
    if (qualified_type(node) != "TensorScatter" || node.inputs.size() < 2) continue;
    const auto cache = std::ranges::find(model.graph.inputs, node.inputs[0], &Declaration::name);
    if (cache == model.graph.inputs.end() || roles[cache - model.graph.inputs.begin()] != Role::past) continue;
    for (const onnx::Attribute& attribute : node.attributes) {
      const auto* mode = std::get_if<std::string>(&attribute.value);
      if (mode != nullptr && *mode != "linear")
        fail(ErrorKind::unsupported, "the cache `{}` is {}", cache->name, *mode);
    }
    node.type = "Concat";
    node.inputs.resize(2);
    node.attributes = {{"axis", int64_t{2}}};
  }
  return model;
}

std::optional<ir::Expr> element_of(Role role, const ir::Expr& index, const ir::Expr& past, const ir::Expr& fresh) {
  switch (role) {
    case Role::mask:
    case Role::source_mask: return 1;
    case Role::positions: return past + index;
    case Role::past_length: return past;
    case Role::total_length: return past + fresh;
    case Role::last_position: return past + fresh - 1;
    default: return std::nullopt;
  }
}

std::map<std::string, Array> first_inputs(const onnx::Model& model, const Array& tokens, const Array* source) {
  const std::vector<Role> roles = roles_of(model);
  const bool is_scattered = std::ranges::count(roles, Role::past_length) > 0;
  std::map<std::string, Array> inputs;
  for (size_t i = 0; i < roles.size(); ++i) {
    const Declaration& input = model.graph.inputs[i];
    const DType type = input.type.value();
    std::vector<int64_t> shape;
    for (const onnx::Dimension& dimension : declared_shape(model, input, roles[i]))
      shape.push_back(dimension.size.value_or(1));
    if (const auto counted = token_axis(roles[i], shape.size()); counted && !(*input.shape)[counted->first].size) {
      const bool is_empty = roles[i] == Role::source_past || (roles[i] == Role::past && !is_scattered);
      const int64_t count = counted->second == source_symbol && source != nullptr ? source->shape()[1] : tokens.size();
      shape[counted->first] = is_empty ? 0 : count;
    }
    Array values(type, shape);
    // A file of a fixed batch gets the same sequence in each row.
    for (int64_t j = 0; j < values.size() && (roles[i] == Role::tokens || element_of(roles[i], 0, 0, 0)); ++j) {
      const int64_t index = shape.empty() ? 0 : j % shape.back();
      const int64_t value = roles[i] == Role::tokens
                                ? tokens.at(index % tokens.size()).integer
                                : ir::value_of(element_of(roles[i], index, 0, tokens.size()).value());
      values.set(j, ir::convert({.integer = value}, DType::i64, type));
    }
    inputs[input.name] = roles[i] == Role::source && source != nullptr ? converted(*source, type, shape) : values;
  }
  return inputs;
}

std::map<std::string, Array> encoder_inputs(const onnx::Model& encoder, const Array& source) {
  std::vector<int64_t> shape = source.shape();
  shape.insert(shape.begin(), 1);
  std::map<std::string, Array> inputs;
  for (const Declaration& input : encoder.graph.inputs) {
    const Array values = inputs.empty() ? converted(source, input.type.value(), shape)
                                        : Array::of(input.type.value(), shape, std::vector<double>(source.size(), 1));
    inputs[input.name] = values;
  }
  return inputs;
}

}  // namespace weft::decoder
