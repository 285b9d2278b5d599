// Sequences and optionals exist only during the import. A sequence is a list of tensors while its length and the
// positions in it are fixed, and piles of them otherwise.

#include "onnx/control_values.h"
#include "onnx/operators/piles.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

Value sequence_of(std::vector<TensorId> items) {
  if (std::ssize(items) > max_list_length)
    fail(ErrorKind::unsupported, "a sequence has more than {} tensors", max_list_length);
  return Value(Value::Kind::sequence, std::move(items));
}

const Value& sequence_in(Context& c) {
  Context::check(c.inputs()[0].kind == Value::Kind::sequence, "`{}` is not a sequence", c.node().inputs[0]);
  return c.inputs()[0];
}

/// A position in the node's sequence. Among its last, separate tensors if it is known to be there.
struct Place {
  std::optional<ptrdiff_t> item;
  Expr position;
  Expr length;
};

/// The place that `input` gives, or else the last one. A tensor is inserted at one of `length + 1`.
Place place_in(Context& c, size_t input, bool inserts) {
  const Value& sequence = sequence_in(c);
  const int64_t items = std::ssize(sequence.items);
  if (inserts && !c.has(input)) return {items};
  const Expr given = c.has(input) ? c.extents_of(as_scalar(c, c.operand(input)))[0] : Expr(-1);
  if (const auto fixed = given.as_integer()) {
    if (*fixed < 0 && *fixed >= -items) return {items + *fixed};
    if (sequence.piles.empty()) {
      Context::check(*fixed >= 0 && *fixed < items + (inserts ? 1 : 0), "there is no position {} among {}", *fixed,
                     items);
      return {fixed};
    }
  }
  const Expr length = length_of(c, sequence);
  const Expr places = inserts ? length + 1 : length;
  c.require(given >= -length && given < places, "its position is outside the sequence");
  return {std::nullopt, ir::simplify(clamp_index(select(given < 0, given + length, given), places)), length};
}

Values empty(Context& c) {
  c.ignore({"dtype"});
  return {sequence_of({})};
}

Values construct(Context& c) { return {sequence_of(c.operands())}; }

Values length(Context& c) { return {c.literal(DType::i64, {}, {length_of(c, sequence_in(c))})}; }

Values item_at(Context& c) {
  const Place place = place_in(c, 1, false);
  if (place.item) return {sequence_in(c).items[*place.item]};
  return {item_of(c, whole(c, sequence_in(c)), place.position)};
}

Values insert(Context& c) {
  Value result = sequence_in(c);
  const Place place = place_in(c, 2, true);
  if (place.item || (result.piles.empty() && result.items.empty())) {
    result.items.insert(result.items.begin() + place.item.value_or(0), c.operand(1));
    return {result};
  }
  const Pile all = whole(c, result);
  result.items.clear();
  result.piles = {part_of(c, all, 0, place.position), pile_of(c, c.operand(1)),
                  part_of(c, all, place.position, place.length)};
  return {result};
}

Values erase(Context& c) {
  Value result = sequence_in(c);
  const Place place = place_in(c, 1, false);
  if (place.item) {
    result.items.erase(result.items.begin() + *place.item);
    return {result};
  }
  const Pile all = whole(c, result);
  result.items.clear();
  result.piles = {part_of(c, all, 0, place.position), part_of(c, all, place.position + 1, place.length)};
  return {result};
}

/// The parts of `x` along `axis`, with the sizes in a vector.
Value ragged_parts(Context& c, const Operand& x, size_t axis, TensorId sizes) {
  return followed_by(c, sequence_of({}), {move_axis(c, x, axis, 0), {axis}, unsqueeze(c, sizes, 1)});
}

/// `count` parts of the size `each`.
Value even_parts(Context& c, const Operand& x, size_t axis, const Expr& count, const Expr& each) {
  const TensorId parts = c.reshape(x, inserted(with(x.shape, axis, each), axis, count));
  return followed_by(c, sequence_of({}), {move_axis(c, parts, axis, 0)});
}

/// The constant that fills a tensor, if it is a broadcast of one.
std::optional<int64_t> filling_of(Context& c, TensorId tensor) {
  const auto& operators = c.graph().operators;
  const auto op = std::ranges::find(operators, tensor, &graph::Operator::output);
  if (op == operators.end() || op->as<graph::IndexMap>() == nullptr) return std::nullopt;
  const std::optional<Expr> value = c.constant_scalar(op->inputs[0]);
  return value ? value->as_integer() : std::nullopt;
}

Value parts_with_sizes(Context& c, const Operand& x, size_t axis, const Operand& sizes) {
  if (sizes.shape[0].as_integer().value_or(INT64_MAX) <= max_list_length) {
    return sequence_of(split(c, x, axis, c.extents_of(sizes)));
  }
  // PyTorch splits so for `repeat_interleave`, and then needs each part's shape to be fixed.
  if (const auto each = filling_of(c, sizes); each > 0) return even_parts(c, x, axis, sizes.shape[0], *each);
  // A size that is negative or far too large makes the total too large.
  const Expr beyond = cast(DType::i64, x.shape[axis] + 1);
  const TensorId wide = c.cast(sizes, DType::i64);
  const TensorId counted =
      map(c, "clip", wide, [&](const Expr& size) { return select(size < 0, beyond, ir::minimum(size, beyond)); });
  const TensorId total = c.reduce(Op::add, counted, {0}, false);
  const TensorId fits =
      c.elementwise("equal", DType::boolean, {total}, [&](const Elements& in) { return ir::equal(in[0] + 1, beyond); });
  c.require(c.condition_of(fits), "the sizes of the parts do not add up to the dimension");
  return ragged_parts(c, x, axis, wide);
}

Values split_to_sequence(Context& c) {
  const Operand x = c.operand(0);
  const size_t axis = Context::axis(c.integer("axis", 0), x.rank());
  const bool may_drop_axis = !c.flag("keepdims", true);
  if (c.has(1) && c.operand(1).rank() > 0) return {parts_with_sizes(c, x, axis, c.operand(1, 1, 1))};
  const Expr given = c.has(1) ? c.extents_of(c.operand(1))[0] : Expr(1);
  // The specification keeps the axis if a size is given. ONNX Runtime does not, and PyTorch's `unbind` relies on that.
  const bool keep = !may_drop_axis || given.as_integer() != 1;
  c.require(given > 0, "its parts must have a size above 0");
  const Expr& extent = x.shape[axis];
  const Expr each = ir::simplify(ir::maximum(ir::minimum(given, extent->bounds.max), 1));
  const Expr count = ir::simplify(ir::ceil_div(extent, each));
  if (each.as_integer() && extent.as_integer() && *count.as_integer() <= max_list_length) {
    std::vector<TensorId> items;
    for (int64_t start = 0; start < *extent.as_integer(); start += *each.as_integer()) {
      items.push_back(keep ? c.slice(x, axis, start, ir::minimum(each, extent - start)) : pick(c, x, axis, start));
    }
    return {sequence_of(items)};
  }
  if (!ir::provably_equal(count * each, extent)) {
    const auto size = [&](const Indices& at) { return ir::minimum(each, extent - at[0] * each); };
    return {ragged_parts(c, x, axis, generate(c, "sizes", DType::i64, {count}, size))};
  }
  return {keep ? even_parts(c, x, axis, count, each) : followed_by(c, sequence_of({}), {move_axis(c, x, axis, 0)})};
}

Values concat_from_sequence(Context& c) {
  const bool stacks = c.flag("new_axis");
  const Value& sequence = sequence_in(c);
  if (!sequence.piles.empty()) return {joined(c, whole(c, sequence), c.integer("axis"), stacks)};
  const std::vector<TensorId>& items = sequence.items;
  Context::check(!items.empty(), "its sequence is empty");
  const size_t axis = Context::axis(c.integer("axis"), c[items[0]].shape.size() + (stacks ? 1 : 0));
  return {stacks ? stack(c, items, axis) : c.concat(items, axis)};
}

Values sequence_map(Context& c) {
  const Body& body = c.subgraph("body");
  const Expr count = length_of(c, sequence_in(c));
  const auto is_list = [](const Value& value) { return value.piles.empty(); };
  const bool unrolls = std::ranges::all_of(c.inputs(), is_list);
  std::vector<Pile> piles;
  for (const Value& input : c.inputs()) {
    if (input.kind != Value::Kind::sequence) continue;
    c.require(ir::equal(length_of(c, input), count), "its sequences differ in length");
    if (!unrolls) piles.push_back(whole(c, input));
  }
  const auto map_item = [&](const Expr& step, Values results) {
    Values arguments = c.inputs();
    auto pile = piles.begin();
    for (Value& argument : arguments) {
      if (argument.kind != Value::Kind::sequence) continue;
      argument = Value(unrolls ? argument.items[*step.as_integer()] : item_of(c, *pile++, step));
    }
    const Values mapped = c.run(body, arguments);
    for (size_t i = 0; i < mapped.size(); ++i) results[i].items.push_back(tensor_in(c, mapped[i]));
    return ValueIteration{std::move(results)};
  };
  Values results(body.outputs.size(), sequence_of({}));
  if (!unrolls) return loop_values(c, count, results, map_item);
  c.reserve_steps(*count.as_integer(), std::ssize(body.nodes));
  for (int64_t item = 0; item < *count.as_integer(); ++item) results = map_item(item, std::move(results)).values;
  return results;
}

Values optional(Context& c) {
  c.ignore({"type"});
  return {c.has(0) ? c.inputs()[0] : Value()};
}

Values has_element(Context& c) { return {scalar(c, DType::boolean, c.has(0) ? 1 : 0)}; }

}  // namespace

Family sequence_operators() {
  constexpr std::string_view one_rank = "Unless its length and the position are fixed, the tensors must have one rank.";
  return {"Sequences and optionals",
          {
              {"ConcatFromSequence", "v", concat_from_sequence},
              {"Optional", "|v", optional},
              {"OptionalGetElement", "v", optional},
              {"OptionalHasElement", "|v", has_element},
              {"SequenceAt", "vi", item_at, one_rank},
              {"SequenceConstruct", "T+", construct},
              {"SequenceEmpty", "", empty},
              {"SequenceErase", "v|i", erase, "As SequenceAt."},
              {"SequenceInsert", "vt|i", insert, "As SequenceAt."},
              {"SequenceLength", "v", length},
              {"SequenceMap", "v+", sequence_map, "Unrolled if the length is fixed."},
              {"SplitToSequence", "t|i", split_to_sequence},
          }};
}

}  // namespace weft::onnx
