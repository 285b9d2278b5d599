#include "onnx/control_values.h"

#include <algorithm>

#include "onnx/operators/piles.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

bool is_sequence(const Value& value) { return value.kind == Value::Kind::sequence; }

bool have_one_rank(Context& c, TensorId left, TensorId right) {
  return c[left].type == c[right].type && c[left].shape.size() == c[right].shape.size();
}

/// Undoes an attempt that has shown what the next must do. Regions within regions multiply these.
void start_again(Context& c, const Context::Checkpoint& start) {
  c.reserve_steps(1, static_cast<int64_t>(c.checkpoint().operators - start.operators));
  c.roll_back(start);
}

/// How a value passes the boundary of a region, as tensors. A sequence's first piles need not pass, if they are from
/// outside. The rest pass as one pile, or as they are if they are as many separate tensors on either path.
class Passage {
 public:
  explicit Passage(const Value& value) : kept_(value.piles.size()) {}

  /// Makes it suit the values on two paths that meet, and returns whether that has changed it.
  bool widen(Context& c, const Value& first, const Value& second, const Context::Checkpoint& start) {
    if (!is_sequence(first) || !is_sequence(second)) return false;
    const auto shared = std::ranges::mismatch(first.piles, second.piles).in1 - first.piles.begin();
    const size_t kept = std::min(kept_, static_cast<size_t>(shared));
    const auto alike = [&](TensorId left, TensorId right) { return have_one_rank(c, left, right); };
    const bool are_lists = first.piles.size() == kept && second.piles.size() == kept;
    if (!shape_ && are_lists && std::ranges::equal(first.items, second.items, alike)) return false;

    std::vector<ItemShape> shapes = item_shapes(c, first, kept);
    std::ranges::copy(item_shapes(c, second, kept), std::back_inserter(shapes));
    if (shape_) shapes.insert(shapes.begin(), *shape_);
    ItemShape shape = common_item_shape(c, shapes, start);
    const bool changes = !shape_ || kept != kept_ || shape.ragged != shape_->ragged;
    kept_ = kept;
    shape_ = std::move(shape);
    return changes;
  }

  void pack(Context& c, const Value& value, Tensors& tensors) const {
    if (value.kind == Value::Kind::tensor) tensors.push_back(value.tensor);
    if (!shape_) {
      tensors.insert(tensors.end(), value.items.begin(), value.items.end());
      return;
    }
    const Pile pile = piled(c, value, *shape_, kept_);
    tensors.push_back(pile.rows);
    if (!pile.ragged.empty()) tensors.push_back(pile.extents);
  }

  /// `value`, with the next tensors for those that `pack` gives.
  Value unpack(Value value, Tensors::const_iterator& next) const {
    if (value.kind == Value::Kind::tensor) value.tensor = *next++;
    if (!shape_) {
      for (TensorId& item : value.items) item = *next++;
      return value;
    }
    value.items.clear();
    value.piles.resize(kept_);
    Pile& pile = value.piles.emplace_back(Pile{*next++, shape_->ragged});
    if (!pile.ragged.empty()) pile.extents = *next++;
    return value;
  }

 private:
  size_t kept_;
  std::optional<ItemShape> shape_;
};

Tensors pack(Context& c, const std::vector<Passage>& passages, const Values& values) {
  Tensors tensors;
  for (size_t i = 0; i < passages.size(); ++i) passages[i].pack(c, values[i], tensors);
  return tensors;
}

Values unpack(const std::vector<Passage>& passages, Values values, const Tensors& tensors) {
  auto next = tensors.begin();
  for (size_t i = 0; i < passages.size(); ++i) values[i] = passages[i].unpack(values[i], next);
  return values;
}

/// Checks what a body returns against what it was given, and gives the tensors to stack.
Tensors stacked_in(Context& c, const Values& results, const Values& carried) {
  Tensors stacked;
  for (size_t i = 0; i < results.size(); ++i) {
    if (i >= carried.size()) {
      stacked.push_back(tensor_in(c, results[i]));
    } else if (is_sequence(carried[i])) {
      Context::check(is_sequence(results[i]), "a value that must be a sequence is not");
    } else {
      tensor_in(c, results[i]);
    }
  }
  return stacked;
}

/// For a loop that only appends tensors of one shape to its sequences. They are stacked, which needs nothing of the
/// host, and gives a length that later nodes can reason about.
Values loop_stacking_sequences(Context& c, const Expr& trips, const Values& initial, const ValueBody& body) {
  const Context::Checkpoint start = c.checkpoint();
  Values inside = initial;
  for (size_t i = 0; i < inside.size(); ++i) {
    if (!is_sequence(inside[i])) continue;
    inside[i].items.clear();
    inside[i].piles = {unreadable_pile(i * (max_nesting + 1) + c.loop_steps().size())};
  }
  const std::vector<Passage> passages(inside.begin(), inside.end());
  std::vector<size_t> appended;
  const LoopResults loop = build_loop(c, trips, pack(c, passages, inside), [&](const Expr& step, const Tensors& now) {
    auto [results, again] = body(step, unpack(passages, inside, now));
    Tensors stacked = stacked_in(c, results, inside);
    appended.clear();
    for (size_t i = 0; i < inside.size(); ++i) {
      if (results[i].piles != inside[i].piles) fail(ErrorKind::unsupported, "it does more than append to a sequence");
      if (results[i].items.empty()) continue;
      const ItemShape shape = common_item_shape(c, item_shapes(c, results[i], 1), start);
      if (!shape.ragged.empty()) fail(ErrorKind::unsupported, "it appends tensors of several shapes");
      stacked.push_back(piled(c, results[i], shape, 1).rows);
      appended.push_back(i);
      results[i].items.clear();
    }
    return Iteration{pack(c, passages, results), stacked, again};
  });

  Values results = unpack(passages, inside, loop.carried);
  for (size_t i = 0; i < initial.size(); ++i) {
    if (is_sequence(initial[i])) results[i] = initial[i];
  }
  auto next = loop.stacked.end() - std::ssize(appended);
  results.insert(results.end(), loop.stacked.begin(), next);
  for (const size_t i : appended) results[i] = followed_by(c, results[i], {merge_axes(c, *next++, 0, 2)});
  return results;
}

Values loop_carrying_sequences(Context& c, const Expr& trips, const Values& initial, const ValueBody& body) {
  const Context::Checkpoint start = c.checkpoint();
  std::vector<Passage> passages(initial.begin(), initial.end());
  while (true) {
    bool changed = false;
    const LoopResults loop =
        build_loop(c, trips, pack(c, passages, initial), [&](const Expr& step, const Tensors& now) {
          const auto [results, again] = body(step, unpack(passages, initial, now));
          const Tensors stacked = stacked_in(c, results, initial);
          for (size_t i = 0; i < initial.size(); ++i) changed |= passages[i].widen(c, initial[i], results[i], start);
          return changed ? Iteration{now} : Iteration{pack(c, passages, results), stacked, again};
        });
    if (!changed) {
      Values results = unpack(passages, initial, loop.carried);
      results.insert(results.end(), loop.stacked.begin(), loop.stacked.end());
      return results;
    }
    start_again(c, start);
  }
}

/// A branch whose sides are built again for as long as they turn out to need other passages.
class Branch {
 public:
  Branch(Context& c, Expr condition, const std::function<Values(size_t)>& side)
      : c_(c), condition_(std::move(condition)), side_(side), start_(c.checkpoint()) {}

  std::optional<Values> build() {
    std::optional<Tensors> chosen;
    do {
      if (changed_) start_again(c_, start_);
      changed_ = false;
      chosen = build_branch(
          c_, condition_, [&] { return build_side(0); }, [&] { return build_side(1); });
    } while (changed_ && agree_);
    if (!chosen || !agree_) {
      c_.roll_back(start_);
      return std::nullopt;
    }
    Values results = unpack(passages_, results_[0], *chosen);
    for (size_t i = 0; i < results.size(); ++i) {
      const auto is_real = [&](size_t side) {
        return results_[side][i].is_real.defined() ? results_[side][i].is_real : ir::boolean(true);
      };
      const Expr either = (condition_ && is_real(0)) || (!condition_ && is_real(1));
      const bool always = !results_[0][i].is_real.defined() && !results_[1][i].is_real.defined();
      results[i].is_real = always ? Expr() : either;
    }
    return results;
  }

 private:
  Tensors build_side(size_t side) {
    Values& results = results_[side] = side_(side);
    if (passages_.empty()) passages_ = std::vector<Passage>(results.begin(), results.end());
    for (const auto& [place, shape] : placeholders_[side]) {
      results[place].tensor = filled(c_, c_[results[place].tensor].type, shape, 0);
      results[place].is_real = ir::boolean(false);
    }
    if (side == 1) compare_sides();
    return agree_ && !changed_ ? pack(c_, passages_, results) : Tensors();
  }

  void compare_sides() {
    const auto alike = [](const Value& left, const Value& right) {
      return left.kind == right.kind && left.narrow == right.narrow;
    };
    agree_ = std::ranges::equal(results_[0], results_[1], alike);
    for (size_t i = 0; agree_ && i < passages_.size(); ++i) {
      if (results_[0][i].kind == Value::Kind::tensor) find_placeholder(i);
      // Then only a condition that the import can decide will do.
      agree_ = !attempt(c_, ErrorKind::unsupported,
                        [&] { changed_ |= passages_[i].widen(c_, results_[0][i], results_[1][i], start_); });
    }
  }

  /// Where a side leaves a variable unset, as after a `break`, TorchScript gives a scalar 0 whatever its rank.
  void find_placeholder(size_t place) {
    for (size_t side = 0; side < 2; ++side) {
      const TensorId own = results_[side][place].tensor;
      Shape shape = c_[results_[1 - side][place].tensor].shape;
      if (!c_[own].shape.empty() || shape.empty() || !c_[own].constant) continue;
      if (graph::materialize(*c_[own].constant).real_at(0) != 0) continue;
      for (Expr& extent : shape) extent = is_from_outside(c_, extent, start_) ? extent : Expr(1);
      placeholders_[side].emplace(place, shape);
      changed_ = true;
    }
  }

  Context& c_;
  Expr condition_;
  const std::function<Values(size_t)>& side_;
  Context::Checkpoint start_;
  std::array<Values, 2> results_;
  std::vector<Passage> passages_;
  std::array<std::map<size_t, Shape>, 2> placeholders_;
  bool changed_ = false;
  bool agree_ = true;
};

}  // namespace

Values loop_values(Context& context, const Expr& trips, const Values& initial, const ValueBody& body) {
  Values given = initial;
  for (Value& value : given) {
    if (value.kind == Value::Kind::absent) fail(ErrorKind::unsupported, "it carries an empty optional");
    value.is_real = {};  // The node has required that.
  }
  Values results;
  const auto stack_them = [&] { results = loop_stacking_sequences(context, trips, given, body); };
  if (std::ranges::any_of(given, is_sequence) && !attempt(context, ErrorKind::unsupported, stack_them)) return results;
  return loop_carrying_sequences(context, trips, given, body);
}

std::optional<Values> branch_values(Context& context, const Expr& condition,
                                    const std::function<Values(size_t side)>& side) {
  return Branch(context, condition, side).build();
}

Operand tensor_in(Context& context, const Value& value) {
  Context::check(value.kind == Value::Kind::tensor, "a value that must be a tensor is not");
  context.require_real(value);
  return context.describe(value.tensor);
}

std::optional<Error> attempt(Context& context, ErrorKind kind, const std::function<void()>& action) {
  const Context::Checkpoint start = context.checkpoint();
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != kind) throw;
    context.roll_back(start);
    return error;
  }
}

}  // namespace weft::onnx
