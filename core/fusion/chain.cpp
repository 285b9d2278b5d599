#include "fusion/chain.h"

#include <algorithm>
#include <unordered_map>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"

namespace weft::fusion {
namespace {

using graph::Graph;
using graph::Operator;
using graph::TensorId;
using ir::Expr;

/// The same tensor in another `shape`. `indices`, over the axes of that, address `view`.
FormOperand viewed(const FormOperand& view, ir::Shape shape, const ir::Indices& indices) {
  FormOperand result{view.tensor, std::move(shape)};
  for (const Expr& index : view.place) result.place.push_back(ir::simplify(ir::at(index, indices)));
  return result;
}

/// A matmul's [1, M, C] as the pixels of `images`, which is [N, H, W, ...].
std::optional<FormOperand> as_images(const FormOperand& rows, ir::Shape images) {
  images.resize(3);
  if (!ir::provably_equal(rows.shape[1], ir::element_count(images))) return std::nullopt;
  const Expr row = ir::flatten(ir::axes_of(images), images);
  images.push_back(rows.shape[2]);
  return viewed(rows, images, {0, row, ir::axis(3, images[3])});
}

/// A stage's operands, as the form `convolution` has them.
struct Stage {
  FormOperand x;
  FormOperand weight;
  FormOperand y;
};

std::optional<Stage> as_convolution(const Form& form, const ir::Shape& images) {
  const FormOperand& weight = form.operands[1];
  if (form.name == "convolution") return Stage{form.operands[0], weight, form.operands[2]};
  const std::optional<FormOperand> x = as_images(form.operands[0], images);
  const std::optional<FormOperand> y = as_images(form.operands.back(), images);
  if (!x || !y) return std::nullopt;
  const ir::Shape filter = {weight.shape[2], 1, 1, weight.shape[1]};
  return Stage{*x, viewed(weight, filter, {0, ir::axis(3, filter[3]), ir::axis(0, filter[0])}), *y};
}

/// Writes out the operators between two stages.
class LinkWriter {
 public:
  LinkWriter(const Graph& graph, const graph::Uses& uses, const FormOperand& from, TensorId kept)
      : graph_(graph), uses_(uses), from_(from), side_{-1, from.shape}, kept_{kept, from.shape} {
    kept_.is_written = true;
  }

  const FormOperand& side() const { return side_; }
  const FormOperand& kept() const { return kept_; }

  std::optional<Expr> formula_for(const FormOperand& to) {
    if (!ir::provably_equal(from_.shape, to.shape)) return std::nullopt;
    const Expr formula = element(to.tensor, to.place);
    const auto without_constants = [](const Expr& node) {
      return node->op == ir::Op::operand ? ir::call("constant", node->type, {}) : node;
    };
    if (!fits_ || !ir::free_variables(ir::rewrite(formula, without_constants)).empty()) return std::nullopt;
    return ir::at(formula, {0, 0, 0, ir::axis(0, to.shape[3])});
  }

 private:
  /// Whether the tensor is computed from the earlier stage's result, with no reduction between.
  bool follows(TensorId tensor) {
    if (tensor == from_.tensor) return true;
    const graph::OperatorId producer = uses_.producer[static_cast<size_t>(tensor)];
    if (producer < uses_.producer[static_cast<size_t>(from_.tensor)]) return false;
    if (const auto known = follows_.find(tensor); known != follows_.end()) return known->second;
    const Operator& op = graph_.operators[static_cast<size_t>(producer)];
    const bool result =
        op.injective() && std::ranges::any_of(op.inputs, [&](TensorId input) { return follows(input); });
    return follows_[tensor] = result;
  }

  Expr element(TensorId tensor, const ir::Indices& indices) {
    Expr read = ir::operand(static_cast<size_t>(tensor), graph_[tensor].type, ir::simplify(indices));
    if (const auto known = done_.find(read); known != done_.end()) return known->second;
    if (tensor == kept_.tensor) kept_.place = read->args;
    if (tensor == from_.tensor) {
      fits_ = fits_ && ir::provably_equal(read->args, from_.place);
      return link_input();
    }
    if (!follows(tensor)) {
      const auto is_channel = [](const Expr& variable) { return ir::axis_position(variable) == 3; };
      if (graph_[tensor].constant && std::ranges::all_of(ir::free_variables(read), is_channel)) return read;
      fits_ = fits_ && side_.tensor < 0 && is_half(graph_[tensor].type);
      side_ = {tensor, from_.shape, read->args};
      return done_[read] = fits_ ? link_side() : read;
    }
    const Operator& op = graph_.operators[static_cast<size_t>(uses_.producer[static_cast<size_t>(tensor)])];
    fits_ = fits_ && (op.traits().elementwise || (op.traits().view && op.body->op == ir::Op::operand));
    if (!fits_) return read;
    return done_[read] = ir::rewrite(ir::at(op.body, read->args), [&](const Expr& node) {
             return node->op == ir::Op::operand ? element(op.inputs[static_cast<size_t>(node->integer)], node->args)
                                                : node;
           });
  }

  const Graph& graph_;
  const graph::Uses& uses_;
  const FormOperand& from_;
  FormOperand side_;
  FormOperand kept_;
  std::unordered_map<TensorId, bool> follows_;
  std::unordered_map<Expr, Expr, ir::ExprHash> done_;
  bool fits_ = true;
};

/// The stages that a chain can have, by their places in `stages`. Those that it lacks are -1.
struct Roles {
  int dense = -1;
  int depthwise = -1;
  int pointwise = -1;
};

std::optional<Roles> roles_of(const std::vector<std::optional<StageKind>>& kinds) {
  using enum StageKind;
  const auto are = [&](std::initializer_list<std::optional<StageKind>> wanted) {
    return std::ranges::equal(kinds, wanted);
  };
  if (are({pointwise, depthwise, pointwise})) return Roles{0, 1, 2};
  if (are({pointwise, depthwise})) return Roles{0, 1, -1};
  if (are({depthwise, pointwise})) return Roles{-1, 0, 1};
  if (are({pointwise, pointwise}) || are({dense, pointwise})) return Roles{0, -1, 1};
  return std::nullopt;
}

std::map<std::string, Expr> attributes_of(const Roles& roles, const Form& first, const Form* window) {
  std::map<std::string, Expr> attributes = {{"has_dense", ir::boolean(roles.dense >= 0)},
                                            {"has_depthwise", ir::boolean(roles.depthwise >= 0)},
                                            {"has_pointwise", ir::boolean(roles.pointwise >= 0)},
                                            {"normalise", ir::boolean(first.name == "scaled_matmul")}};
  const auto take = [&](const Form* form, const std::string& name, const Expr& otherwise) {
    attributes[name] = form != nullptr && form->attributes.contains(name) ? form->attributes.at(name) : otherwise;
  };
  for (const char* name : {"stride_h", "stride_w", "dilation_h", "dilation_w"}) take(window, name, 1);
  for (const char* name : {"pad_top", "pad_left"}) take(window, name, 0);
  take(&first, "centred", ir::boolean(false));
  take(&first, "epsilon", ir::real(0));
  return attributes;
}

/// About how many instructions a link takes for each element.
int64_t operations_in(const Expr& link) {
  int64_t count = 0;
  if (!link.defined()) return count;
  ir::visit(link, [&](const Expr& node) {
    if (!is_float(node->type) || node->args.empty() || node->op == ir::Op::operand) return;
    count += node->op >= ir::Op::sqrt || node->op == ir::Op::div ? 4 : 1;
  });
  return count;
}

}  // namespace

std::optional<StageKind> stage_kind(const Graph& graph, const Operator& op) {
  if (op.traits().matmul_operands != 2 || op.as<graph::TransposedConvolution>() != nullptr) return std::nullopt;
  const graph::Tensor& weight = graph[op.inputs[1]];
  if (!weight.constant || !is_half(weight.type) || graph[op.inputs[0]].type != weight.type) return std::nullopt;
  const std::optional<Form> form = graph::form(graph, op);
  if (!form || !ir::fixed_extents(form->operands[1].shape)) return std::nullopt;
  const ir::Shape& filter = form->operands[1].shape;
  if (form->name == "matmul" || form->name == "scaled_matmul") {
    return filter[0].as_integer() == 1 ? std::optional(StageKind::pointwise) : std::nullopt;
  }
  if (form->name != "convolution") return std::nullopt;
  const Expr& groups = form->attributes.at("groups");
  if (groups.as_integer() == 1) return StageKind::dense;
  return groups == filter[0] && filter[3].as_integer() == 1 ? std::optional(StageKind::depthwise) : std::nullopt;
}

Expr link_input() { return ir::call("link_input", DType::f32, {}); }
Expr link_side() { return ir::call("link_side", DType::f32, {}); }

std::optional<Chain> chain_of(const Graph& graph, const graph::Uses& uses, const std::vector<graph::OperatorId>& stages,
                              TensorId kept) {
  std::vector<std::optional<StageKind>> kinds;
  std::vector<Form> forms;
  for (const graph::OperatorId id : stages) {
    const Operator& op = graph.operators[static_cast<size_t>(id)];
    kinds.push_back(stage_kind(graph, op));
    forms.push_back(graph::form(graph, op).value_or(Form{}));
    if (forms.size() > 1 && forms.back().name == "scaled_matmul") return std::nullopt;
  }
  const std::optional<Roles> roles = roles_of(kinds);
  if (!roles) return std::nullopt;

  const auto found = std::ranges::find(forms, "convolution", &Form::name);
  const Form* window = found == forms.end() ? nullptr : &*found;
  ir::Shape images = window != nullptr ? window->operands[0].shape : ir::Shape{1, 1, forms[0].operands[0].shape[1]};
  Chain chain;
  std::vector<Stage> views;
  FormOperand side;
  FormOperand stored;
  for (const Form& form : forms) {
    std::optional<Stage> stage = as_convolution(form, images);
    if (!stage) return std::nullopt;
    if (!views.empty()) {
      LinkWriter writer(graph, uses, views.back().y, kept);
      const std::optional<Expr> link = writer.formula_for(stage->x);
      side = writer.side();
      stored = writer.kept();
      const auto has_type = [&](TensorId id) { return id < 0 || graph[id].type == graph[views[0].x.tensor].type; };
      if (!link || !has_type(stage->x.tensor) || !has_type(side.tensor) || !has_type(kept)) return std::nullopt;
      // Beside a depthwise stage, a block's pixels overlap with its neighbours', or its channels are out of order.
      if (roles->depthwise >= 0 && (side.tensor >= 0 || kept >= 0)) return std::nullopt;
      chain.links.at(std::ssize(views) - 1 == roles->depthwise ? 1 : 0) = *link;
    }
    images = stage->y.shape;
    views.push_back(std::move(*stage));
  }

  const Expr middle = views.front().y.shape[3];
  const auto weight_of = [&](int stage, const Expr& outputs, const Expr& inputs) {
    return stage >= 0 ? views[static_cast<size_t>(stage)].weight : FormOperand{-1, {outputs, 1, 1, inputs}};
  };
  side.shape = stored.shape = views.back().y.shape;
  side.shape[3] = stored.shape[3] = middle;
  const bool has_sums = forms[0].name == "scaled_matmul";
  chain.form = {"chain",
                {views.front().x, weight_of(roles->dense, middle, middle), weight_of(roles->depthwise, middle, 1),
                 weight_of(roles->pointwise, middle, middle),
                 has_sums ? forms[0].operands[2] : FormOperand{-1, {1, 1, 2}}, side, stored, views.back().y},
                attributes_of(*roles, forms[0], window)};
  chain.form.attributes["has_side"] = ir::boolean(side.tensor >= 0);
  chain.form.attributes["keeps"] = ir::boolean(kept >= 0);
  chain.form.attributes["link_operations"] = std::max(operations_in(chain.links[0]), operations_in(chain.links[1]));
  return chain;
}

}  // namespace weft::fusion
