#include "onnx/import.h"

#include <algorithm>
#include <unordered_set>

#include "onnx/context.h"
#include "onnx/input_shapes.h"
#include "onnx/limits.h"
#include "onnx/refusals.h"
#include "onnx/starts.h"
#include "onnx/typical_values.h"

namespace weft::onnx {
namespace {

using graph::NodeId;

class Importer {
 public:
  Importer(const Model& model, const ImportOptions& options, const Starts& starts)
      : model_(model), options_(options), starts_(starts), context_(result_.graph, model, options) {
    scope_.opsets = &model.opsets;
    outputs_ = options.cut;
    if (outputs_.empty()) {
      for (const Declaration& output : model.graph.outputs) outputs_.push_back(output.name);
    }
  }

  Imported run(InputShapes bound) && {
    find_needed();
    define_inputs(std::move(bound));
    // An initializer of an input that is given is only its default.
    const auto inputs = scope_.values;
    context_.define_initializers(model_.graph, scope_);
    for (const auto& [name, value] : inputs) scope_.values[name] = value;
    const bool known_opset = check_opset();
    for (NodeId id = 0; id < std::ssize(nodes()); ++id) {
      if (!needed_[id]) continue;
      if (!known_opset || !try_to_lower(id)) {
        for (const std::string& output : nodes()[id].outputs) scope_.values[output] = Value(Value::Kind::unknown);
        suggest_cut_before(nodes()[id]);
      }
      // A node may be needed for one result, while the model starts at another.
      for (const std::string& output : nodes()[id].outputs) {
        if (starts_.contains(output)) scope_.values[output] = inputs.at(output);
      }
    }
    define_outputs();
    mark_missing_weights();
    describe_tensors();
    drop_dead_operators();
    record_vanished_nodes();
    return std::move(result_);
  }

 private:
  const std::vector<Node>& nodes() const { return model_.graph.nodes; }

  void find_needed() {
    read_.insert(outputs_.begin(), outputs_.end());
    needed_.resize(nodes().size());
    for (size_t id = nodes().size(); id-- > 0;) {
      const Node& node = nodes()[id];
      needed_[id] = std::ranges::any_of(node.outputs, [&](const std::string& name) {
        return !name.empty() && read_.contains(name) && !starts_.contains(name);
      });
      if (!needed_[id]) continue;
      read_.insert(node.inputs.begin(), node.inputs.end());
      read_.insert(node.captures.begin(), node.captures.end());
    }
  }

  void define_inputs(InputShapes bound) {
    result_.dimensions = std::move(bound.dimensions);
    inputs_ = std::move(bound.inputs);
    for (size_t i = 0; i < bound.shapes.size(); ++i) {
      const Declaration& input = inputs_[i];
      const std::optional<ir::Shape>& shape = bound.shapes[i];
      Value& value = scope_.values[input.name] = Value(Value::Kind::unknown);
      if (input.type_text.empty()) fail(ErrorKind::invalid, "the input `{}` has no type", input.name);
      if ((!input.type || !shape) && !read_.contains(input.name)) continue;
      if (!input.type) {
        refuse(-1, fmt::format("the input `{}` has the type {}, which Weft lacks", input.name, input.type_text));
      } else if (!shape) {
        refuse(-1, fmt::format("the input `{}` has no declared shape: give one with --shapes", input.name));
      } else {
        value = context_.input(input.name, *input.type, *shape);
      }
    }
    for (const std::string& name : options_.start) {
      if (!read_.contains(name))
        fail(ErrorKind::invalid, "the model cannot start at `{}`: no output depends on it", name);
      const TensorInfo& info = starts_.at(name);
      if (!scope_.values.contains(name)) scope_.values[name] = context_.input(name, info.type, info.shape);
    }
  }

  bool check_opset() {
    if (std::ranges::none_of(nodes(), [](const Node& node) { return node.domain.empty(); })) return true;
    const auto found = model_.opsets.find("");
    const int64_t version = found == model_.opsets.end() ? 1 : found->second;
    if (version >= oldest_opset && version <= newest_opset) return true;
    refuse(-1, fmt::format("the model has opset {}, and Weft takes {} to {}: convert it with onnx.version_converter",
                           version, oldest_opset, newest_opset));
    return false;
  }

  void refuse(NodeId node, std::string reason) { result_.unsupported.push_back({node, std::move(reason)}); }

  bool try_to_lower(NodeId id) {
    const Node& node = nodes()[id];
    const auto unknown = [&](const std::string& name) { return scope_.find(name).kind == Value::Kind::unknown; };
    std::string reason;
    if (std::ranges::none_of(node.inputs, unknown) && std::ranges::none_of(node.captures, unknown)) {
      const Context::Checkpoint start = context_.checkpoint();
      try {
        context_.lower(node, id, scope_);
        return true;
      } catch (const Error& error) {
        const bool fault = error.kind() == ErrorKind::invalid && options_.faults == Faults::mark;
        if (error.kind() != ErrorKind::unsupported && !fault) throw;
        reason = error.what();
        context_.roll_back(start);
        if (fault) {
          result_.unsupported.push_back({id, reason, true});
          return false;
        }
      }
    }
    std::vector<std::string> reasons = context_.missing_operators(node);
    if (reasons.empty() && !reason.empty()) reasons.push_back(reason);
    for (std::string& sentence : reasons) refuse(id, std::move(sentence));
    return false;
  }

  void suggest(const std::string& name) {
    const Value& value = scope_.find(name);
    const bool computed = value.kind == Value::Kind::tensor && value.narrow == nullptr &&
                          value.tensor >= std::ssize(result_.graph.inputs) &&
                          context_.known().dependence(value.tensor) == Dependence::data;
    if (computed && suggested_.insert(name).second) result_.suggested_cut.push_back(name);
  }

  void suggest_cut_before(const Node& node) {
    for (const std::string& name : node.inputs) suggest(name);
    for (const std::string& name : node.captures) suggest(name);
  }

  void define_outputs() {
    for (const std::string& name : outputs_) {
      if (!scope_.values.contains(name)) fail(ErrorKind::invalid, "the model has no tensor `{}`", name);
      const Value& value = scope_.find(name);
      if (value.narrow != nullptr) {
        refuse(-1, fmt::format("the output `{}` is {}, which Weft has only inside a model", name,
                               element_type_text(value.narrow->number)));
      } else if (value.kind == Value::Kind::tensor) {
        context_.require_real(value);
        context_.output(name, value.tensor);
      } else if (value.kind != Value::Kind::unknown) {
        refuse(-1, fmt::format("the output `{}` is not a tensor of a type that Weft has", name));
      }
    }
    if (result_.unsupported.empty()) return;
    for (const std::string& name : outputs_) suggest(name);
  }

  void mark_missing_weights() {
    const auto& missing = model_.missing_weights;
    if (missing.empty()) return;
    std::vector<Unsupported> marks;
    for (NodeId id = 0; id < std::ssize(nodes()); ++id) {
      const auto& inputs = nodes()[id].inputs;
      const auto weight = std::ranges::find_if(inputs, [&](const std::string& name) { return missing.contains(name); });
      if (weight != inputs.end()) marks.push_back({id, missing.at(*weight), true});
    }
    if (marks.empty()) marks.push_back({-1, missing.begin()->second, true});
    // They come first, since the zeros that stand in for them may have caused other faults.
    result_.unsupported.insert(result_.unsupported.begin(), marks.begin(), marks.end());
    result_.suggested_cut.clear();
  }

  void describe_tensors() {
    for (const auto& [name, value] : scope_.values) {
      if (value.kind != Value::Kind::tensor) continue;
      const graph::Tensor& tensor = result_.graph[value.tensor];
      const Dependence dependence = context_.known().dependence(value.tensor);
      result_.tensors[std::string(name)] = {tensor.type, tensor.shape, value.tensor,
                                            dependence == Dependence::constants, dependence == Dependence::shapes};
    }
  }

  /// Most are the steps of arithmetic on shapes.
  void drop_dead_operators() {
    graph::Graph& graph = result_.graph;
    std::vector<bool> live(graph.tensors.size());
    for (const graph::Port& port : graph.inputs) {
      live[port.tensor] = starts_.empty() || starts_.contains(port.name) || port.required != nullptr;
    }
    for (const graph::Port& port : graph.outputs) live[port.tensor] = true;
    for (const TensorId tensor : controlled_tensors(graph)) live[tensor] = true;
    for (const std::string& name : result_.suggested_cut) live[scope_.find(name).tensor] = true;
    for (auto op = graph.operators.rbegin(); op != graph.operators.rend(); ++op) {
      if (!live[op->output]) continue;
      for (const TensorId input : op->inputs) live[input] = true;
    }
    std::erase_if(graph.operators, [&](const graph::Operator& op) { return !live[op.output]; });
    if (!starts_.empty()) drop_dead_inputs(live);
    for (auto& [name, info] : result_.tensors) {
      if (!live[info.tensor]) info.tensor = -1;
    }
  }

  void drop_dead_inputs(const std::vector<bool>& live) {
    graph::Graph& graph = result_.graph;
    std::erase_if(graph.inputs, [&](const graph::Port& port) { return !live[port.tensor]; });
    for (const BoundDimension& dimension : result_.dimensions) {
      const auto gives_it = [&](const graph::Port& port) {
        return std::ranges::any_of(graph[port.tensor].shape, [&](const ir::Expr& extent) {
          return ir::is_symbol(extent) && extent->name == dimension.name;
        });
      };
      if (dimension.extent.min == dimension.extent.max || std::ranges::any_of(graph.inputs, gives_it)) continue;
      fail(ErrorKind::invalid,
           "where the model starts, no input has the dimension `{}`, so it needs one size and no range",
           dimension.name);
    }
  }

  std::string_view why_vanished(NodeId id) const {
    const Node& node = nodes()[id];
    if (!needed_[id] && !starts_.empty()) return "It lies outside the part of the model that is compiled.";
    if (!needed_[id]) return options_.cut.empty() ? "No output depends on it." : "It lies beyond the cut.";
    const auto value = scope_.values.find(node.outputs[0]);
    if (value != scope_.values.end() && value->second.kind == Value::Kind::unknown) {
      return "It is unsupported, or depends on a node that is.";
    }
    const auto found = result_.tensors.find(node.outputs[0]);
    if (found == result_.tensors.end()) return "It only arranges values that are computed elsewhere.";
    if (found->second.from_shapes) return "It is arithmetic on shapes, which the import has done.";
    if (found->second.constant) return "Its value is a constant.";
    if (found->second.tensor < 0) return "Only the shape of its result is needed, or a value that determines one.";
    return "It passes its input on unchanged.";
  }

  void record_vanished_nodes() {
    std::vector<bool> present(nodes().size());
    for (const graph::Operator& op : result_.graph.operators) {
      for (const NodeId id : op.origins) present[id] = true;
    }
    std::map<std::string_view, std::vector<NodeId>> by_reason;
    for (NodeId id = 0; id < std::ssize(nodes()); ++id) {
      if (!present[id]) by_reason[why_vanished(id)].push_back(id);
    }
    for (auto& [reason, ids] : by_reason)
      result_.graph.history.push_back({"import", std::string(reason), std::move(ids)});
  }

  const Model& model_;
  const ImportOptions& options_;
  const Starts& starts_;
  Imported result_;
  Context context_;
  std::vector<Declaration> inputs_;
  Scope scope_;
  std::vector<std::string> outputs_;
  std::unordered_set<std::string_view> read_;  ///< The names that the outputs depend on.
  std::vector<bool> needed_;                   ///< The nodes that they depend on.
  std::unordered_set<std::string> suggested_;
};

std::optional<Imported> import_if_valid(const Model& model, const ImportOptions& options, const Starts& starts,
                                        InputShapes bound) {
  try {
    return Importer(model, options, starts).run(std::move(bound));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    return std::nullopt;
  }
}

/// Dimensions that no option binds may have to equal some of those that have ranges. Fixed, they would then allow only
/// one size of those. This finds out by giving them ranges too, and if so imports the model with what they must be.
std::optional<Imported> import_with_relations(const Model& model, const ImportOptions& options, const Starts& starts,
                                              const InputShapes& usual) {
  const auto has_range = [](const BoundDimension& dimension) { return dimension.extent.min < dimension.extent.max; };
  if (std::ranges::none_of(usual.dimensions, has_range)) return std::nullopt;
  ImportOptions open = options;
  std::set<std::string> unknowns;
  for (const BoundDimension& dimension :
       bind_input_shapes(model.graph, {options.dimensions, options.shapes}).dimensions) {
    const auto taken = std::ranges::find(usual.dimensions, dimension.name, &BoundDimension::name);
    // One that is taken as 1 broadcasts to any size.
    if (!dimension.assumed || taken == usual.dimensions.end() || taken->extent.min < 2) continue;
    open.dimensions[dimension.name] = {2, max_found_extent, taken->extent.min};
    unknowns.insert(dimension.name);
  }
  if (unknowns.empty()) return std::nullopt;
  const std::optional<Imported> probe = import_if_valid(model, open, starts, bind_input_shapes(model.graph, open));
  const Relations relations = probe ? find_relations(probe->graph, unknowns) : Relations();
  if (relations.empty()) return std::nullopt;
  return import_if_valid(model, options, starts, bind_input_shapes(model.graph, options, std::nullopt, relations));
}

Imported import_at_some_shapes(const Model& model, ImportOptions options) {
  const Starts starts = take_starts(model, options);
  const InputShapes usual = bind_input_shapes(model.graph, options);
  try {
    Imported imported = Importer(model, options, starts).run(usual);
    auto related =
        requires_equality(imported.graph) ? import_with_relations(model, options, starts, usual) : std::nullopt;
    return std::move(related ? *related : imported);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    if (auto related = import_with_relations(model, options, starts, usual)) return std::move(*related);
    if (!usual.disagreement.empty()) {
      fail(ErrorKind::invalid, "{} ({})", error.what(), usual.disagreement);
    }
    std::string assumed;
    for (const BoundDimension& dimension : usual.dimensions) {
      if (dimension.assumed) assumed += fmt::format(" --dim {}={}", dimension.name, dimension.extent.min);
    }
    if (assumed.empty()) throw;
    // A sound model should not look broken only because a size was guessed.
    for (const int64_t guess : {512, 32}) {
      if (auto imported = import_if_valid(model, options, starts, bind_input_shapes(model.graph, options, guess))) {
        return std::move(*imported);
      }
    }
    fail(ErrorKind::invalid, "{} (assuming{})", error.what(), assumed);
  }
}

/// A model counts as faulty only if no other guess of its sizes mends it.
Imported import_with_marks(const Model& model, const ImportOptions& options) {
  ImportOptions strict = options;
  strict.faults = Faults::refuse;
  try {
    return import_model(model, strict);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    Imported marked = import_at_some_shapes(model, options);
    const auto first = std::ranges::find_if(marked.unsupported, &Unsupported::fault);
    if (first == marked.unsupported.end()) throw;
    if (model.missing_weights.empty()) first->reason = error.what();  // This one names the guesses.
    return marked;
  }
}

/// Whether a recurrent layer has that dimension on the targets where it is a loop.
bool counts_recurrent_steps(const graph::Graph& graph, const std::string& name) {
  const auto is_named = [&](const char* type) { return name.find(type, name.rfind('/')) != std::string::npos; };
  const auto recurs = [](const graph::Operator& op) { return op.as<graph::Recurrence>() != nullptr; };
  return (is_named("LSTM") || is_named("GRU") || is_named("RNN")) && std::ranges::any_of(graph.operators, recurs);
}

}  // namespace

Imported import_model(const Model& model, const ImportOptions& options) {
  if (options.faults == Faults::mark) return import_with_marks(model, options);
  Imported imported = import_at_some_shapes(model, options);
  if (!imported.unsupported.empty()) return imported;
  // A part of a model may lack the operator that finds such a dimension.
  const bool is_part = !options.cut.empty() || !options.start.empty();
  for (const auto& [name, extent] : options.dimensions) {
    if (is_part || !name.starts_with('@') || imported.graph.found.contains(name) ||
        counts_recurrent_steps(imported.graph, name) ||
        std::ranges::count(imported.dimensions, name, &BoundDimension::name) > 0) {
      continue;
    }
    fail(ErrorKind::invalid, "the model has no data-dependent dimension `{}`; `weft explain` shows those that it has",
         name);
  }
  auto dimensions = mend_typical_values(imported.graph, options.dimensions);
  if (!dimensions) return imported;
  ImportOptions mended = options;
  mended.dimensions = std::move(*dimensions);
  return import_at_some_shapes(model, mended);
}

void require_supported(const Imported& imported) {
  if (imported.unsupported.empty()) return;
  const auto fault = std::ranges::find_if(imported.unsupported, &Unsupported::fault);
  if (fault != imported.unsupported.end()) throw Error(ErrorKind::invalid, fault->reason);
  std::string text = "the model needs what Weft does not support:";
  for (const std::string& line : reasons_by_cause(imported.unsupported)) text += "\n  " + line;
  std::string cut;
  for (const std::string& name : imported.suggested_cut) cut += (cut.empty() ? "" : ",") + name;
  if (!cut.empty()) text += "\nTo compile it up to there, add --cut " + cut;
  fail(ErrorKind::unsupported, "{}", text);
}

}  // namespace weft::onnx
