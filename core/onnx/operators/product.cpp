// Matmuls.

#include <cctype>

#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

TensorId transposed_if(Context& c, bool wanted, TensorId x) {
  const size_t rank = c[x].shape.size();
  return wanted && rank >= 2 ? move_axis(c, x, rank - 1, rank - 2) : x;
}

/// A product of bytes wraps, as one of any other integers does.
TensorId matmul_in_own_type(Context& c, TensorId a, TensorId b) {
  const DType type = c[a].type;
  return c.cast(c.matmul(a, b), type);
}

Values matmul(Context& c) { return {product(c, c.operand(0), c.operand(1))}; }

Values gemm(Context& c) {
  const TensorId a =
      transposed_if(c, c.flag("transA"), c.opset() < 29 ? c.operand(0, 2, 2) : c.operand(0, 1, max_rank));
  const TensorId b = transposed_if(c, c.flag("transB"), c.operand(1, 2, 2));
  const Operand result = c.describe(scaled(c, product(c, c.describe(a), c.describe(b)), c.real("alpha", 1)));
  const double beta = c.real("beta", 1);
  if (!c.has(2) || beta == 0) return {result};
  const TensorId sum = c.binary(Op::add, result, scaled(c, c.operand(2), beta));
  c.require_shape(sum, result.shape);
  return {sum};
}

/// Each row times the matrices that it selects.
Values grouped_matmul(Context& c) {
  const Operand x = c.operand(0, 2, 2);
  const Operand weights = c.describe(transposed_if(c, c.flag("transB"), c.operand(1, 3, 3)));
  const Operand groups = c.operand(2, 2, 2);
  c.require_shape(x, {groups.shape[0], weights.shape[1]});
  const Shape shape = join(groups.shape, {weights.shape[2]});
  c.require(weights.shape[0] > 0 || ir::equal(ir::element_count(shape), 0), "it has no groups");
  const Expr k = ir::range_variable("k", x.shape[1]);
  const TensorId result =
      c.compute("grouped_matmul", x.type, shape, {x, weights, groups}, [&](const Sources& in, const Indices& at) {
        const Expr group = clamp_index(to_index(in[2](part(at, 0, 2))), weights.shape[0]);
        return ir::reduce(Op::add, k, in[0]({at[0], k}) * in[1]({group, k, at[2]}));
      });
  if (!c.has(3)) return {result};
  c.require_shape(c.operand(3), without(weights.shape, 1));
  return {c.binary(Op::add, result, gather(c, c.operand(3), groups, 0))};
}

Values fused_matmul(Context& c) {
  const auto arranged = [&](size_t input, std::string_view batch_flag, std::string_view flag) {
    const Operand x = c.operand(input);
    const TensorId moved = c.flag(batch_flag) && x.rank() > 2 ? move_axis(c, x, 0, x.rank() - 2) : x.id;
    return c.describe(transposed_if(c, c.flag(flag), moved));
  };
  const Operand a = arranged(0, "transBatchA", "transA");
  const Operand b = arranged(1, "transBatchB", "transB");
  return {scaled(c, product(c, a, b), c.real("alpha", 1))};
}

/// Gaussian elimination with partial pivoting: each step leaves a matrix that is one smaller.
Values determinant(Context& c) {
  const Operand x = c.operand(0, 2, max_rank);
  const size_t rows = x.rank() - 2;
  const Shape batch = part(x.shape, 0, rows);
  const auto size = x.shape[rows].as_integer();
  if (!size) fail(ErrorKind::unsupported, "the size of its matrices must be fixed");
  c.require_shape(x, join(batch, {*size, *size}));
  c.reserve_steps(*size, 5);
  const DType type = arithmetic_type(x.type);
  TensorId result = filled(c, type, batch, 1);
  TensorId matrix = x;
  for (int64_t left = *size; left > 0; --left) {
    const Operand column = c.describe(c.unary(Op::abs, pick(c, matrix, rows + 1, 0)));
    const std::vector<TensorId> inputs = {matrix, find_extreme(c, Op::max, column, rows, false), result};
    const auto pivot = [&](const Sources& in, const Indices& at) {
      return clamp_index(to_index(in[1](join(part(at, 0, rows), {0}))), left);
    };
    result = c.compute("determinant", type, batch, inputs, [&](const Sources& in, const Indices& at) {
      const Expr value = in[2](at) * in[0](join(at, {pivot(in, at), 0}));
      return select(pivot(in, at) > 0, -value, value);
    });
    if (left == 1) break;
    matrix = c.compute(
        "eliminate", type, join(batch, {left - 1, left - 1}), inputs, [&](const Sources& in, const Indices& at) {
          const auto entry = [&](const Expr& i, const Expr& j) { return in[0](join(part(at, 0, rows), {i, j})); };
          const Expr top = pivot(in, at);
          const Expr row = select(ir::equal(at[rows] + 1, top), 0, at[rows] + 1);
          const Expr factor = select(ir::equal(entry(top, 0), 0), 0, entry(row, 0) / entry(top, 0));
          return entry(row, at.back() + 1) - factor * entry(top, at.back() + 1);
        });
  }
  return {c.cast(result, x.type)};
}

/// An operand of an Einsum with a label for each dimension. Those under an ellipsis get labels below any letter.
struct Term {
  TensorId tensor = -1;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
};

std::string expand_ellipsis(std::string text, size_t length) {
  const size_t start = text.find("...");
  std::string hidden;
  for (size_t i = max_rank - length; i < max_rank; ++i) hidden.push_back(static_cast<char>(i));
  if (start != std::string::npos) text.replace(start, 3, hidden);
  Context::check(text.find_first_of(".,->") == std::string::npos, "its equation is malformed");
  return text;
}

template <class Predicate>
std::string labels_where(const std::string& labels, Predicate predicate) {
  std::string chosen;
  for (const char label : labels) {
    if (predicate(label) && chosen.find(label) == std::string::npos) chosen.push_back(label);
  }
  return chosen;
}

Shape extents_of(Context& c, const Term& term, const std::string& labels) {
  Shape shape;
  for (const char label : labels) shape.push_back(c[term.tensor].shape[term.labels.find(label)]);
  return shape;
}

TensorId arranged(Context& c, const Term& term, const std::string& labels) {
  std::vector<size_t> order;
  for (const char label : labels) order.push_back(term.labels.find(label));
  return c.transpose(term.tensor, order);
}

/// Takes the diagonals of repeated labels, and sums over those that `needed` lacks.
Term reduced(Context& c, Term term, const std::string& needed) {
  const std::string distinct = labels_where(term.labels, [](char) { return true; });
  if (distinct != term.labels) {
    const Shape shape = extents_of(c, term, distinct);
    c.require_shape(term.tensor, extents_of(c, term, term.labels));
    Indices source;
    for (const char label : term.labels) source.push_back(ir::axes_of(shape)[distinct.find(label)]);
    term = {c.index_map("diagonal", term.tensor, shape, source), distinct};
  }
  const auto kept = [&](char label) { return needed.find(label) != std::string::npos; };
  std::vector<size_t> axes;
  for (size_t i = 0; i < distinct.size(); ++i) {
    if (!kept(distinct[i])) axes.push_back(i);
  }
  return axes.empty() ? term : Term{c.reduce(Op::add, term.tensor, axes, false), labels_where(distinct, kept)};
}

/// The product of two terms as one matmul, summed over the shared labels that `needed` lacks.
Term contracted(Context& c, Term left, Term right, const std::string& needed) {
  left = reduced(c, left, needed + right.labels);
  right = reduced(c, right, needed + left.labels);
  const auto kept = [&](char label) { return needed.find(label) != std::string::npos; };
  const std::string batch = labels_where(left.labels, [&](char label) { return right.has(label) && kept(label); });
  const std::string inner = labels_where(left.labels, [&](char label) { return !kept(label); });
  const std::string rows = labels_where(left.labels, [&](char label) { return !right.has(label); });
  const std::string columns = labels_where(right.labels, [&](char label) { return !left.has(label); });
  const Shape depth = c.common_shape(extents_of(c, left, inner), extents_of(c, right, inner));
  const auto matrix = [&](const Term& term, const std::string& outer) {
    const Shape leading = extents_of(c, term, batch);
    const Shape sides = extents_of(c, term, outer);
    const TensorId full = c.broadcast(arranged(c, term, batch + outer + inner), join(join(leading, sides), depth));
    return c.reshape(full, join(leading, {ir::element_count(sides), ir::element_count(depth)}));
  };
  const TensorId a = matrix(left, rows);
  const TensorId result = matmul_in_own_type(c, a, transposed_if(c, true, matrix(right, columns)));
  const Shape sides = join(extents_of(c, left, rows), extents_of(c, right, columns));
  return {c.reshape(result, join(part(c[result].shape, 0, batch.size()), sides)), batch + rows + columns};
}

std::vector<Term> einsum_terms(Context& c, const std::string& text) {
  std::vector<Term> terms;
  for (size_t start = 0; start <= text.size();) {
    const std::string written = text.substr(start, text.find(',', start) - start);
    start += written.size() + 1;
    const Operand x = c.operand(terms.size());
    const size_t letters = written.size() - std::ranges::count(written, '.');
    terms.push_back({x, expand_ellipsis(written, x.rank() - std::min(letters, x.rank()))});
    Context::check(terms.back().labels.size() == x.rank(), "`{}` does not suit {} dimensions", written, x.rank());
  }
  Context::check(terms.size() == c.inputs().size(), "its equation has {} terms for {} inputs", terms.size(),
                 c.inputs().size());
  return terms;
}

Values einsum(Context& c) {
  const auto* written = c.attribute<std::string>("equation");
  std::string equation = written != nullptr ? *written : "?";
  std::erase(equation, ' ');
  const auto allowed = [](unsigned char x) {
    return std::isalpha(x) != 0 || x == '.' || x == ',' || x == '-' || x == '>';
  };
  Context::check(std::ranges::all_of(equation, allowed), "its equation is missing or malformed");
  const size_t arrow = equation.find("->");
  const std::vector<Term> terms = einsum_terms(c, equation.substr(0, arrow));

  std::string all;
  for (const Term& term : terms) all += term.labels;
  const auto hidden = [](char label) { return static_cast<size_t>(label) < max_rank; };
  std::string output =
      labels_where(all, [&](char label) { return hidden(label) || std::ranges::count(all, label) == 1; });
  std::ranges::sort(output);
  if (arrow != std::string::npos)
    output = expand_ellipsis(equation.substr(arrow + 2), labels_where(all, hidden).size());
  Context::check(labels_where(output, [&](char label) { return all.find(label) != std::string::npos; }) == output,
                 "its result repeats a label, or has one that no input has");

  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = output;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contracted(c, result, terms[i], needed);
  }
  return {arranged(c, reduced(c, result, output), output)};
}

}  // namespace

TensorId product(Context& context, const Operand& a, const Operand& b) {
  const TensorId left = a.rank() == 1 ? unsqueeze(context, a, 0) : a.id;
  const TensorId right = b.rank() == 1 ? unsqueeze(context, b, 1) : b.id;
  const TensorId result = matmul_in_own_type(context, left, right);
  Shape shape = context[result].shape;
  if (a.rank() == 1) shape = without(shape, shape.size() - 2);
  if (b.rank() == 1) shape.pop_back();
  return context.reshape(result, shape);
}

Family product_operators() {
  return {"Matrix multiplication",
          {
              {"Det", "f", determinant, "The size of the matrices must be fixed."},
              {"Einsum", "N+", einsum, "The operands are multiplied from left to right."},
              {"Gemm", "NN|N", gemm},
              {"GroupedMatMul", "FFi|F", grouped_matmul, "Each row reads its matrices on its own, without a template."},
              {"MatMul", "NN", matmul},
              {"com.microsoft.FusedMatMul", "FF", fused_matmul},
              {"com.microsoft.TransposeMatMul", "FF", fused_matmul},
          }};
}

}  // namespace weft::onnx
