#include <fmt/core.h>

#include <algorithm>

#include "fusion/draft.h"
#include "fusion/offers.h"
#include "fusion/view.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace weft::fusion {
namespace {

using graph::OperatorId;
using graph::TensorId;

/// Roughly what one more kernel adds to a run on a GPU, in microseconds.
constexpr double kernel_cost = 2;

/// Of the form `attention`.
constexpr size_t bias_operand = 3;

class Loaders {
 public:
  Loaders(Draft& draft, const Target& target, Offers& offers) : draft_(draft), target_(target), offers_(offers) {}

  void serve(OperatorId anchor) {
    const auto form = graph::form(draft_.graph, draft_.op(anchor));
    if (!form) return;
    const bool product = summed_terms(draft_.graph, draft_.op(anchor)).has_value();
    for (size_t number = 0; number + 1 < form->operands.size(); ++number) {
      const FormOperand& operand = form->operands[number];
      if (operand.tensor < 0 || operand.is_hint || draft_.graph[operand.tensor].constant) continue;
      if (const FormOperand& next = form->operands[number + 1]; next.is_hint && next.tensor >= 0) store_hinted(operand);
      if (target_.is_gpu() && form->name == "attention" && number == bias_operand) store_gathered_bias(operand);
      if (const script::Template* schedule = strided_favourite(*form, number)) {
        store_source(
            operand, true,
            fmt::format(
                "the best template for {} is {}, which loads it with TMA or cp.async, and so needs it in memory",
                draft_.described(anchor), schedule->name));
      } else if (target_.is_gpu() && form->name == "attention" && !ir::provably_multiple(operand.shape.back(), 2)) {
        // A mask is as wide as the sequence is long, and is read in pairs if its rows are aligned.
        const TensorId source = views_of(draft_, operand).back().first;
        if (may_pad(source)) draft_.tensor(source).padded = true;
      } else if (product && !is_widened(operand.tensor)) {
        store_source(operand, false,
                     draft_.described(anchor) + " reads each element many times, and would recompute it each time");
      }
    }
  }

 private:
  /// The template that wants this operand strided, if it is worth a kernel more than any that takes a prologue there.
  const script::Template* strided_favourite(const Form& form, size_t number) {
    if (!target_.is_gpu()) return nullptr;
    Offer strided;
    Offer flexible;
    for (const Offer& offer : offers_.of(form)) {
      Offer& best = offer.schedule->parameters[number].strided ? strided : flexible;
      if (offer.cost < best.cost) best = offer;
    }
    return strided.cost + kernel_cost < flexible.cost ? strided.schedule : nullptr;
  }

  /// Whether it is a weight that is computed from its codes, which is the point of keeping them.
  bool is_widened(TensorId tensor) const {
    if (draft_.producer(tensor) < 0 || draft_.is_view(tensor)) return false;
    const std::vector<TensorId>& inputs = draft_.op(draft_.producer(tensor)).inputs;
    const auto is_constant = [&](TensorId input) { return draft_.graph[input].constant != nullptr; };
    return !inputs.empty() && std::ranges::all_of(inputs, is_constant) && ir::fixed_extents(draft_.graph[tensor].shape);
  }

  bool may_pad(TensorId tensor) const {
    return draft_.is_internal(tensor) && draft_.tensor(tensor).concatenation < 0 &&
           !draft_.decisions(draft_.producer(tensor)).in_place && !served_.contains(tensor);
  }

  /// Whether a loader can read `tensor` at `place`, at most after padding its rows.
  bool fits(TensorId tensor, const ir::Indices& place, const ir::Shape& shape, bool strided) {
    const auto offset = [&] { return ir::offset_of(place, layout_of(draft_, tensor).strides); };
    if (!strided) {
      const ir::Indices axes = ir::axes_of(shape);
      return ir::as_affine(offset(), {axes.begin() + 1, axes.end()}).has_value();
    }
    const DType type = draft_.graph[tensor].type;
    if (strided_view(offset(), shape, type)) return true;
    TensorDecisions& decisions = draft_.tensor(tensor);
    if (decisions.padded || !may_pad(tensor)) return false;
    decisions.padded = true;
    return decisions.padded = strided_view(offset(), shape, type).has_value();
  }

  /// Whether computing `tensor` reads another kernel's result at positions that it must load first.
  bool gathers(TensorId tensor, int& visits_left) const {
    const OperatorId producer = draft_.producer(tensor);
    if (producer < 0 || draft_.decisions(producer).anchor >= 0 || draft_.tensor(tensor).stored || --visits_left < 0)
      return false;
    const graph::Operator& op = draft_.op(producer);
    const auto is_operand = [](const ir::Expr& node) { return node->op == ir::Op::operand; };
    const auto is_gather = [&](const ir::Expr& node) {
      return is_operand(node) && draft_.producer(op.inputs[node->integer]) >= 0 &&
             std::ranges::any_of(node->args, [&](const ir::Expr& index) { return ir::any_of(index, is_operand); });
    };
    return ir::any_of(op.body, is_gather) ||
           std::ranges::any_of(op.inputs, [&](TensorId input) { return gathers(input, visits_left); });
  }

  /// Attention has too few threads to hide two loads in a row for each score, as DeBERTa's bias would need.
  void store_gathered_bias(const FormOperand& bias) {
    if (bias.tensor < 0) return;
    const TensorId source = views_of(draft_, bias).back().first;
    if (int visits_left = 32; gathers(source, visits_left)) {
      draft_.store(
          source,
          {draft_.quoted(source) + " is stored, because it is gathered, which is slow inside attention.", true});
    }
  }

  void store_hinted(const FormOperand& operand) {
    const TensorId source = views_of(draft_, operand).back().first;
    if (draft_.producer(source) < 0) return;
    draft_.store(source, {draft_.quoted(source) + " is stored, because attention scans this mask for keys to skip."});
  }

  /// Stores the earliest tensor of which the operand is a view that the loader can take.
  void store_source(const FormOperand& operand, bool strided, const std::string& why) {
    auto chain = views_of(draft_, operand);
    for (; !chain.empty(); chain.pop_back()) {
      const auto& [tensor, place] = chain.back();
      const bool converts = strided && draft_.graph[tensor].type != draft_.graph[operand.tensor].type;
      if (converts || !fits(tensor, place, operand.shape, strided)) continue;
      served_.insert(tensor);
      const OperatorId producer = draft_.producer(tensor);
      if (producer < 0 || (draft_.decisions(producer).anchor >= 0 && !draft_.is_free(tensor))) return;
      const char* state = draft_.is_view(tensor) ? "is stored in this order, and not read as a view,"
                                                 : "is stored, and not fused into its reader,";
      draft_.store(tensor, {fmt::format("{} {} because {}.", draft_.quoted(tensor), state, why),
                            draft_.decisions(producer).anchor < 0});
      return;
    }
  }

  Draft& draft_;
  const Target& target_;
  Offers& offers_;
  std::set<TensorId> served_;  ///< A loader relies on their strides.
};

}  // namespace

void serve_loaders(Draft& draft, const Target& target, Offers& offers) {
  Loaders loaders(draft, target, offers);
  for (OperatorId id = 0; id < draft.operator_count(); ++id) {
    if (!draft.op(id).injective()) loaders.serve(id);
  }
}

}  // namespace weft::fusion
