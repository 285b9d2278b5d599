// Sequences and optionals exist only during the import, as lists of tensors. A sequence whose length is not fixed is
// one tensor, with a first dimension for its items.

#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

Value sequence_of(std::vector<TensorId> items) {
  if (std::ssize(items) > max_list_length)
    fail(ErrorKind::unsupported, "a sequence has more than {} tensors", max_list_length);
  return Value(Value::Kind::sequence, std::move(items));
}

std::vector<TensorId> items_of(Context& c, size_t input = 0) {
  Context::check(c.inputs()[input].kind == Value::Kind::sequence, "`{}` is not a sequence", c.node().inputs[input]);
  if (c.inputs()[input].tensor != -1) {
    fail(ErrorKind::unsupported, "the length of `{}` must be known at compile time", c.node().inputs[input]);
  }
  return c.inputs()[input].items;
}

bool is_open(const Value& value) { return value.kind == Value::Kind::sequence && value.tensor != -1; }

bool is_fixed(Context& c, TensorId position) {
  const auto elements = c.known().is_known(position) ? c.known().elements(position) : std::nullopt;
  return elements && std::ranges::all_of(*elements, [](const Expr& x) { return x.as_integer().has_value(); });
}

/// The position that `input` gives, or else `last`, which is also the greatest allowed.
int64_t position_in(Context& c, size_t input, int64_t length, int64_t last) {
  const int64_t given = c.has(input) ? c.integer_of(c.operand(input)) : last;
  Context::check(given >= -length && given <= last && last >= 0, "there is no position {} among {}", given, length);
  return given < 0 ? given + length : given;
}

Values empty(Context& c) {
  c.ignore({"dtype"});
  return {sequence_of({})};
}

Values construct(Context& c) { return {sequence_of(c.operands())}; }

Values length(Context& c) {
  const Expr count = is_open(c.inputs()[0]) ? c.describe(stacked_items(c, c.inputs()[0])).shape[0] : items_of(c).size();
  return {c.literal(DType::i64, {}, {count})};
}

Values item_at(Context& c) {
  if (is_open(c.inputs()[0]) || !is_fixed(c, c.operand(1))) {
    const Operand all = c.describe(stacked_items(c, c.inputs()[0]));
    const Expr position = c.extents_of(as_scalar(c, c.operand(1)))[0];
    c.require(position >= -all.shape[0] && position < all.shape[0], "its position is outside the sequence");
    return {pick(c, all, 0, select(position < 0, position + all.shape[0], position))};
  }
  const std::vector<TensorId> items = items_of(c);
  return {items[position_in(c, 1, std::ssize(items), std::ssize(items) - 1)]};
}

Values insert(Context& c) {
  if (Value sequence = c.inputs()[0]; is_open(sequence) && !c.has(2)) {
    if (sequence.tensor >= 0) return {followed_by(c, sequence, unsqueeze(c, c.operand(1), 0))};
    sequence.items.push_back(c.operand(1));
    return {sequence};
  }
  std::vector<TensorId> items = items_of(c);
  items.insert(items.begin() + position_in(c, 2, std::ssize(items), std::ssize(items)), c.operand(1));
  return {sequence_of(items)};
}

Values erase(Context& c) {
  std::vector<TensorId> items = items_of(c);
  items.erase(items.begin() + position_in(c, 1, std::ssize(items), std::ssize(items) - 1));
  return {sequence_of(items)};
}

Values split_to_sequence(Context& c) {
  const Operand x = c.operand(0);
  const size_t axis = Context::axis(c.integer("axis", 0), x.rank());
  const bool keep = c.flag("keepdims", true) || c.has(1);
  if (c.has(1) && c.operand(1).rank() > 0) return {sequence_of(split(c, x, axis, c.extents_of(c.operand(1))))};
  const int64_t each = c.has(1) ? c.integer_of(c.operand(1)) : 1;
  Context::check(each > 0, "its parts have the size {}", each);
  const auto extent = x.shape[axis].as_integer();
  if (each == 1 && extent.value_or(INT64_MAX) > max_list_length) {
    const TensorId all = move_axis(c, x, axis, 0);
    return {followed_by(c, sequence_of({}), keep ? unsqueeze(c, all, axis + 1) : all)};
  }
  if (!extent || *extent / each > max_list_length) {
    fail(ErrorKind::unsupported, "the length of a sequence must be fixed, and at most {}", max_list_length);
  }
  std::vector<TensorId> items;
  for (int64_t start = 0; start < *extent; start += each) {
    items.push_back(keep ? c.slice(x, axis, start, std::min(each, *extent - start)) : pick(c, x, axis, start));
  }
  return {sequence_of(items)};
}

Values concat_from_sequence(Context& c) {
  const bool stacks = c.flag("new_axis");
  if (is_open(c.inputs()[0])) {
    const Operand all = c.describe(stacked_items(c, c.inputs()[0]));
    const size_t axis = Context::axis(c.integer("axis"), all.rank() - (stacks ? 0 : 1));
    const TensorId moved = move_axis(c, all, 0, axis);
    return {stacks ? moved : merge_axes(c, moved, axis, axis + 2)};
  }
  const std::vector<TensorId> items = items_of(c);
  Context::check(!items.empty(), "its sequence is empty");
  const size_t axis = Context::axis(c.integer("axis"), c[items[0]].shape.size() + (stacks ? 1 : 0));
  return {stacks ? stack(c, items, axis) : c.concat(items, axis)};
}

Values sequence_map(Context& c) {
  const Body& body = c.subgraph("body");
  const size_t count = items_of(c).size();
  c.reserve_steps(static_cast<int64_t>(count), std::ssize(body.nodes));
  Values results(body.outputs.size(), sequence_of({}));
  for (size_t item = 0; item < count; ++item) {
    Values arguments = c.inputs();
    for (Value& argument : arguments) {
      if (argument.kind != Value::Kind::sequence) continue;
      Context::check(argument.items.size() == count, "its sequences differ in length");
      argument = Value(argument.items[item]);
    }
    const Values mapped = c.run(body, arguments);
    for (size_t i = 0; i < mapped.size(); ++i) {
      Context::check(mapped[i].kind == Value::Kind::tensor, "its body must return tensors");
      results[i].items.push_back(mapped[i].tensor);
    }
  }
  return results;
}

Values optional(Context& c) {
  c.ignore({"type"});
  return {c.has(0) ? c.inputs()[0] : Value()};
}

Values has_element(Context& c) { return {scalar(c, DType::boolean, c.has(0) ? 1 : 0)}; }

}  // namespace

TensorId stacked_items(Context& context, const Value& sequence) {
  Context::check(sequence.kind == Value::Kind::sequence, "a value that must be a sequence is not");
  if (sequence.tensor >= 0) return sequence.tensor;
  if (sequence.tensor < -1)
    fail(ErrorKind::unsupported, "it reads a sequence that its loop appends to: fix the number of steps");
  const auto is_alike = [&](TensorId item) {
    return ir::provably_equal(context[item].shape, context[sequence.items[0]].shape);
  };
  if (sequence.items.empty() || !std::ranges::all_of(sequence.items, is_alike)) {
    fail(ErrorKind::unsupported, "a sequence is empty or holds several shapes, so its positions must be fixed");
  }
  return stack(context, sequence.items, 0);
}

Value followed_by(Context& context, const Value& sequence, TensorId more) {
  Value result(Value::Kind::sequence);
  const bool is_empty = sequence.tensor == -1 && sequence.items.empty();
  result.tensor = is_empty ? more : context.concat({stacked_items(context, sequence), more}, 0);
  return result;
}

Family sequence_operators() {
  return {
      "Sequences and optionals",
      {
          {"ConcatFromSequence", "v", concat_from_sequence},
          {"Optional", "|v", optional},
          {"OptionalGetElement", "v", optional},
          {"OptionalHasElement", "|v", has_element},
          {"SequenceAt", "vi", item_at,
           "Unless the position is known at compile time, the tensors must have one shape."},
          {"SequenceConstruct", "T+", construct},
          {"SequenceEmpty", "", empty},
          {"SequenceErase", "v|i", erase, "The length and the position must be known at compile time."},
          {"SequenceInsert", "vt|i", insert, "As SequenceErase, but for appending."},
          {"SequenceLength", "v", length},
          {"SequenceMap", "v+", sequence_map, "Unrolled."},
          {"SplitToSequence", "t|i", split_to_sequence, "The number of parts must be fixed, unless each has size 1."},
      }};
}

}  // namespace weft::onnx
