// Operators whose inputs say where to read or write.

#include "ir/print.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

void require_something_to_read(Context& c, const Expr& extent, const Shape& result) {
  c.require(extent > 0 || ir::equal(ir::element_count(result), 0), "it indexes an empty dimension");
}

Values gather_operator(Context& c) {
  const Operand data = c.operand(0);
  return {gather(c, data, c.operand(1), Context::axis(c.integer("axis", 0), data.rank()))};
}

/// Checks the indices of GatherElements or ScatterElements, and returns the axis that they run along.
size_t element_axis(Context& c, const Operand& data, const Operand& indices) {
  const size_t axis = Context::axis(c.integer("axis", 0), data.rank());
  const std::string message =
      fmt::format("indices of {} do not suit data of {}", ir::to_string(indices.shape), ir::to_string(data.shape));
  c.require(ir::boolean(indices.rank() == data.rank()), message);
  for (size_t i = 0; i < data.rank(); ++i) {
    if (i != axis) c.require(indices.shape[i] <= data.shape[i], message);
  }
  require_something_to_read(c, data.shape[axis], indices.shape);
  return axis;
}

Values gather_elements(Context& c) {
  const Operand data = c.operand(0);
  const Operand indices = c.operand(1);
  const size_t axis = element_axis(c, data, indices);
  return {c.compute("gather", data.type, indices.shape, {data, indices}, [&](const Sources& in, const Indices& at) {
    return in[0](with(at, axis, wrap_index(in[1](at), data.shape[axis])));
  })};
}

/// How many dimensions each tuple of `indices` addresses, of the `available` ones.
size_t tuple_length(const Operand& indices, size_t available) {
  const auto length = indices.shape.back().as_integer();
  if (!length) fail(ErrorKind::unsupported, "the last dimension of its indices must be fixed");
  Context::check(*length <= static_cast<int64_t>(available), "its indices address {} of {} dimensions", *length,
                 available);
  return *length;
}

Values gather_nd(Context& c) {
  const Operand data = c.operand(0, 1, max_rank);
  const Operand indices = c.operand(1, 1, max_rank);
  const size_t batch = Context::axis(c.integer("batch_dims", 0), std::min(data.rank(), indices.rank()));
  const size_t length = tuple_length(indices, data.rank() - batch);
  const size_t tuples = indices.rank() - 1;
  c.require_shape(indices, join(part(data.shape, 0, batch), part(indices.shape, batch)));
  const Shape shape = join(part(indices.shape, 0, tuples), part(data.shape, batch + length));
  require_something_to_read(c, ir::element_count(data.shape), shape);
  return {c.compute("gather", data.type, shape, {data, indices}, [&](const Sources& in, const Indices& at) {
    Indices source = part(at, 0, batch);
    for (size_t i = 0; i < length; ++i) {
      source.push_back(wrap_index(in[1](join(part(at, 0, tuples), {i})), data.shape[batch + i]));
    }
    return in[0](join(source, part(at, tuples)));
  })};
}

/// An index outside the dimension aims at nothing.
Expr aims_at(const Expr& element, const Expr& position, const Expr& extent) {
  const Expr index = cast(DType::i64, element);
  return ir::equal(index, cast(DType::i64, position)) || ir::equal(index, cast(DType::i64, position - extent));
}

Values scatter_elements(Context& c) {
  const Operand data = c.operand(0);
  const Operand indices = c.operand(1);
  const size_t axis = element_axis(c, data, indices);
  c.require_shape(c.operand(2), indices.shape);
  return {scatter_along(c, data, indices, c.operand(2), axis)};
}

Values scatter_nd(Context& c) {
  const Operand data = c.operand(0);
  const Operand indices = c.operand(1, 1, max_rank);
  return {scatter_tuples(c, data, indices, c.operand(2), tuple_length(indices, data.rank()))};
}

Values max_unpool(Context& c) {
  const Operand x = c.operand(0, 3, max_rank);
  const size_t rank = x.rank() - 2;
  const std::vector<int64_t> kernel = c.integers("kernel_shape");
  const std::vector<int64_t> strides = c.integers("strides", std::vector<int64_t>(rank, 1));
  const std::vector<int64_t> pads = c.integers("pads", std::vector<int64_t>(2 * rank, 0));
  Context::check(kernel.size() == rank && strides.size() == rank && pads.size() == 2 * rank,
                 "its window does not have {} dimensions", rank);
  Shape shape = x.shape;
  for (size_t i = 0; i < rank; ++i)
    shape[i + 2] = (x.shape[i + 2] - 1) * strides[i] + kernel[i] - pads[i] - pads[rank + i];
  if (c.has(2)) shape = c.extents_of(c.operand(2));
  c.require_shape(c.operand(1), x.shape);
  const Expr count = ir::element_count(x.shape);
  const Operand zeros = c.describe(merge_axes(c, filled(c, x.type, shape, 0), 0, shape.size()));
  const Operand indices = c.describe(c.reshape(c.operand(1), {count, 1}));
  return {c.reshape(scatter_tuples(c, zeros, indices, c.reshape(x, {count}), 1), shape)};
}

Values tensor_scatter(Context& c) {
  const Operand cache = c.operand(0, 2, max_rank);
  const Operand update = c.operand(1, cache.rank(), cache.rank());
  const size_t axis = Context::axis(c.integer("axis", -2), cache.rank());
  const bool circular = c.choice("mode", {"linear", "circular"}) == "circular";
  const TensorId starts = c.has(2) ? c.operand(2).id : filled(c, DType::i64, {cache.shape[0]}, 0);
  c.require_shape(update, with(cache.shape, axis, update.shape[axis]));
  c.require_shape(starts, {cache.shape[0]});
  return {
      c.compute("scatter", cache.type, cache.shape, {cache, update, starts}, [&](const Sources& in, const Indices& at) {
        const Expr offset = at[axis] - to_index(in[2]({at[0]}));
        return padded(in[1], with(at, axis, circular ? offset % cache.shape[axis] : offset), in[0](at));
      })};
}

Values one_hot(Context& c) {
  const Operand indices = c.operand(0);
  const Operand values = c.operand(2);
  const Expr depth = c.extents_of(c.cast(as_scalar(c, c.operand(1)), DType::i64))[0];
  const size_t axis = Context::axis(c.integer("axis", -1), indices.rank() + 1);
  c.require_shape(values, {2});
  return {c.compute("one_hot", values.type, inserted(indices.shape, axis, depth), {indices, values},
                    [&](const Sources& in, const Indices& at) {
                      return select(aims_at(in[0](without(at, axis)), at[axis], depth), in[1]({1}), in[1]({0}));
                    })};
}

Values trilu(Context& c) {
  const Operand x = c.operand(0, 2, max_rank);
  const bool upper = c.flag("upper", true);
  const TensorId offset = c.has(1) ? as_scalar(c, c.operand(1)) : scalar(c, DType::i64, 0);
  return {c.compute("triangle", x.type, x.shape, {x, offset}, [&](const Sources& in, const Indices& at) {
    const Expr diagonal = cast(DType::i64, at.back() - at[at.size() - 2]);
    const Expr limit = cast(DType::i64, in[1]({}));
    return select(upper ? diagonal >= limit : diagonal <= limit, in[0](at), 0);
  })};
}

Values reverse_sequence(Context& c) {
  const Operand x = c.operand(0, 2, max_rank);
  const size_t batch = Context::axis(c.integer("batch_axis", 1), 2);
  const size_t time = Context::axis(c.integer("time_axis", 0), 2);
  c.require_shape(c.operand(1), {x.shape[batch]});
  return {c.compute("reverse", x.type, x.shape, c.operands(), [&](const Sources& in, const Indices& at) {
    const Expr length = clamp(to_index(in[1]({at[batch]})), 0, x.shape[time]);
    return in[0](with(at, time, select(at[time] < length, length - 1 - at[time], at[time])));
  })};
}

/// The n-grams of a TfIdfVectorizer, with a row for each column of its result: the length, then the tokens.
graph::Array ngram_table(Context& c, int64_t shortest, int64_t longest) {
  const std::vector<int64_t> pool = c.integers("pool_int64s");
  const std::vector<int64_t> columns = c.integers("ngram_indexes");
  std::vector<int64_t> starts = c.integers("ngram_counts");
  const int64_t width = std::ssize(starts) + 1;
  starts.push_back(std::ssize(pool));
  Context::check(!columns.empty() && std::ranges::min(columns) >= 0 && std::ranges::max(columns) < (1 << 24) &&
                     starts[0] >= 0 && std::ranges::is_sorted(starts),
                 "its n-grams are missing or out of order");
  graph::Array table(DType::i64, {std::ranges::max(columns) + 1, width});
  size_t number = 0;
  for (int64_t length = 1; length < width; ++length) {
    for (int64_t start = starts[length - 1]; start + length <= starts[length]; start += length, ++number) {
      Context::check(number < columns.size(), "it has more n-grams than indexes");
      if (length < shortest || length > longest) continue;
      const int64_t row = columns[number] * width;
      if (table.at(row).integer != 0) fail(ErrorKind::unsupported, "two of its n-grams share an index");
      table.set(row, {.integer = length});
      for (int64_t i = 0; i < length; ++i) table.set(row + 1 + i, {.integer = pool[start + i]});
    }
  }
  return table;
}

Values tf_idf(Context& c) {
  const Operand x = c.operand(0, 1, 2);
  const int64_t shortest = c.integer("min_gram_length");
  const Operand table = c.describe(c.constant(ngram_table(c, shortest, c.integer("max_gram_length"))));
  const Expr gaps = ir::minimum(std::clamp<int64_t>(c.integer("max_skip_count"), 0, INT32_MAX), x.shape.back()) + 1;
  const Indices steps = range_variables({ir::simplify(gaps), x.shape.back(), table.shape[1] - 1});
  const Shape shape = with(x.shape, x.rank() - 1, table.shape[0]);
  TensorId counts = c.compute("count", DType::f32, shape, {x, table}, [&](const Sources& in, const Indices& at) {
    const Expr length = to_index(in[1]({at.back(), 0}));
    const Indices place = with(at, x.rank() - 1, steps[1] + steps[2] * (steps[0] + 1));
    const Expr same = place.back() < x.shape.back() &&
                      ir::equal(cast(DType::i64, padded(in[0], place, 0)), in[1]({at.back(), steps[2] + 1}));
    const Expr found = ir::reduce(Op::min, steps[2], cast(DType::f32, same || steps[2] >= length));
    // A single token has no gaps to try.
    return ir::reduce(Op::add, part(steps, 0, 2), select(length > ir::minimum(steps[0], 1), found, 0));
  });
  const std::string mode = c.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = map(c, "min", counts, [](const Expr& count) { return ir::minimum(count, 1); });
  const auto* weights = c.attribute<std::vector<double>>("weights");
  if (weights == nullptr || mode == "TF") return {counts};
  const std::vector<int64_t> columns = c.integers("ngram_indexes");
  Context::check(weights->size() == columns.size(), "it has {} weights for {} n-grams", weights->size(),
                 columns.size());
  graph::Array factors(DType::f32, {std::ranges::max(columns) + 1});
  for (size_t i = 0; i < columns.size(); ++i) factors.set(columns[i], {.real = (*weights)[i]});
  return {c.binary(Op::mul, counts, c.constant(factors))};
}

}  // namespace

TensorId gather(Context& context, const Operand& data, const Operand& indices, size_t axis) {
  const Expr& extent = data.shape[axis];
  if (const auto fixed = context.constant_scalar(indices); fixed && indices.rank() <= 1) {
    const Expr index = to_index(*fixed);
    context.require(index >= -extent && index < extent,
                    fmt::format("the index {} is outside {}", ir::to_string(index), ir::to_string(extent)));
    const Expr position = select(index < 0, index + extent, index);
    return indices.rank() == 0 ? pick(context, data, axis, position) : context.slice(data, axis, position, 1);
  }
  const Shape shape = join(join(part(data.shape, 0, axis), indices.shape), part(data.shape, axis + 1));
  require_something_to_read(context, extent, shape);
  return context.compute("gather", data.type, shape, {data, indices}, [&](const Sources& in, const Indices& at) {
    const size_t end = axis + indices.rank();
    return in[0](
        inserted(join(part(at, 0, axis), part(at, end)), axis, wrap_index(in[1](part(at, axis, end)), extent)));
  });
}

Family indexing_operators() {
  constexpr std::string_view clamps = "An index out of range reads the nearest element.";
  return {"Gathers and scatters",
          {
              {"Gather", "ti", gather_operator, clamps},
              {"GatherElements", "ti", gather_elements, clamps},
              {"GatherND", "ti", gather_nd, clamps},
              {"MaxUnpool", "fi|i", max_unpool, "As ScatterND. The indices address the output's own shape."},
              {"OneHot", "nna", one_hot},
              {"ReverseSequence", "ti", reverse_sequence},
              {"Scatter", "TiT", scatter_elements, "As ScatterND."},
              {"ScatterElements", "TiT", scatter_elements, "As ScatterND."},
              {"ScatterND", "TiT", scatter_nd, "The last of equal indices wins; one out of range is skipped."},
              {"TensorScatter", "TT|i", tensor_scatter},
              {"TfIdfVectorizer", "i", tf_idf, "Integers only. Each n-gram searches the whole input."},
              {"Trilu", "t|i", trilu},
          }};
}

}  // namespace weft::onnx
