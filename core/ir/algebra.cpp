#include "ir/algebra.h"

#include <algorithm>
#include <limits>

namespace weft::ir {
namespace {

using Term = Polynomial::Term;

/// `whole * divisor + rest`.
struct Split {
  Polynomial whole;
  Polynomial rest;
};

Polynomial argument(const Expr& atom, size_t number) { return Polynomial::of(atom->args[number]); }

/// What `atom` is multiplied by in `value`.
Polynomial slope(const Polynomial& value, const Expr& atom) {
  Polynomial result;
  for (const Term& term : value.terms()) {
    if (auto factor = divide_exactly(term, {1, {atom}})) result = result + Polynomial(std::move(*factor));
  }
  return result;
}

/// Whether `value >= 0` by the atoms' intervals. Sees that `n * n - 2 * n` grows with `n`, which plain intervals miss.
bool bounded_below(const Polynomial& value) {
  const Interval bounds = value.bounds();
  if (bounds.min >= 0 || bounds.max < 0 || value.terms().front().atoms.size() < 2) return bounds.min >= 0;
  const Expr& atom = value.terms().front().atoms.front();
  const int64_t least = atom->bounds.min;
  const Polynomial rate = slope(value, atom);
  return least >= 0 && bounded_below(rate) && bounded_below(value - rate * (Polynomial::of(atom) - least));
}

bool positive(const Polynomial& value) { return bounded_below(value - 1); }

/// A quotient or a remainder by a positive divisor.
bool is_digit(const Expr& atom, Op op) {
  return atom->op == op && (atom->args[1]->bounds.min > 0 || positive(argument(atom, 1)));
}

int64_t constant_of(const Polynomial& value) {
  return value.terms().empty() || !value.terms().back().atoms.empty() ? 0 : value.terms().back().coefficient;
}

Split split(const Polynomial& value, const Polynomial& divisor) {
  Split result{0, value};
  const Term& lead = divisor.terms().front();
  for (size_t i = 0; i < result.rest.terms().size();) {
    if (const auto factor = divide_exactly(result.rest.terms()[i], lead)) {
      Polynomial rest = result.rest - Polynomial(*factor) * divisor;
      if (rest.terms().size() < result.rest.terms().size()) {
        result = {result.whole + Polynomial(*factor), std::move(rest)};
        continue;
      }
    }
    ++i;
  }
  const auto size = divisor.as_constant();
  if (!size || result.rest.terms().empty()) return result;
  // Multiples of the divisor leave the rest too: all that it spans if that is one, else those in its constant.
  const auto multiples = [&](int64_t x) {
    return apply(Op::floor_div, DType::index, {.integer = x}, {.integer = *size}).integer;
  };
  const Interval bounds = result.rest.bounds();
  const int64_t carry =
      multiples(multiples(bounds.min) == multiples(bounds.max) ? bounds.min : constant_of(result.rest));
  return {result.whole + carry, result.rest - carry * divisor};
}

bool within(const Polynomial& value, const Polynomial& limit) {
  return never_negative(value) && never_negative(limit - value - 1);
}

/// `value` as `whole * factor + rest`, where `factor` divides the divisor into `times` and exceeds the rest.
struct Factored {
  Split parts;
  Polynomial factor;
  Polynomial times;
};

std::optional<Factored> factor_out(const Polynomial& value, const Polynomial& divisor) {
  Term content = divisor.terms().front();
  for (const Term& term : divisor.terms()) content = common_factor(content, term);
  std::vector<Term> factors;
  for (const Term& term : value.terms()) {
    Term factor = common_factor(term, content);
    if (term.atoms.empty() || factor == Term{} || !positive(Polynomial(factor))) continue;
    if (std::find(factors.begin(), factors.end(), factor) == factors.end()) factors.push_back(std::move(factor));
  }
  for (const Term& term : factors) {
    const Polynomial factor(term);
    Split parts = split(value, factor);
    if (within(parts.rest, factor)) return Factored{std::move(parts), factor, split(divisor, factor).whole};
  }
  return std::nullopt;
}

/// Whether a rewritten dividend needs no wider an integer than a GPU's index, or than what it replaces. Without this,
/// each step of a chain of reshapes would multiply the coefficients of the one before.
bool stays_small(const Polynomial& rewritten, const Polynomial& inner) {
  constexpr int64_t most = std::numeric_limits<int32_t>::max();
  const Interval before = inner.bounds();
  const Interval after = rewritten.bounds();
  return (after.min >= std::min(before.min, -most) || after.min == Interval{}.min) &&
         (after.max <= std::max(before.max, most) || after.max == Interval{}.max);
}

Polynomial opaque(Op op, const Polynomial& dividend, const Polynomial& divisor) {
  const Expr atom = binary(op, dividend.to_expr(), divisor.to_expr());
  return atom->bounds.min == atom->bounds.max ? atom->bounds.min : Polynomial::of(atom);
}

std::optional<Polynomial> upper_bound(const Expr& atom);

/// Replaces by its symbolic upper bound one atom with which `value` falls, or else one with which it rises.
std::optional<Polynomial> at_extreme(const Polynomial& value, bool falling) {
  for (const Term& term : value.terms()) {
    for (const Expr& atom : term.atoms) {
      const auto upper = upper_bound(atom);
      if (!upper) continue;
      const Polynomial rate = slope(value, atom);
      if (bounded_below(falling ? 0 - rate : rate)) return value + rate * (*upper - Polynomial::of(atom));
    }
  }
  return std::nullopt;
}

/// A bound that says more than the atom's interval.
std::optional<Polynomial> upper_bound(const Expr& atom) {
  const bool ranges = atom->op == Op::variable && !atom->args.empty();
  if (ranges || is_digit(atom, Op::floor_mod)) {
    const Expr& limit = atom->args.back();
    if (limit->op != Op::constant) return Polynomial::of(limit) - 1;
  }
  if (is_digit(atom, Op::floor_div)) {
    if (const auto top = at_extreme(argument(atom, 0), false)) return quotient(*top, argument(atom, 1));
  }
  return std::nullopt;
}

size_t count_digits(const Polynomial& sum) {
  size_t count = 0;
  const auto weigh = [&](const Expr& atom) {
    if (atom->op == Op::floor_div || atom->op == Op::floor_mod) count += atom->size;
  };
  for (const Term& term : sum.terms()) std::for_each(term.atoms.begin(), term.atoms.end(), weigh);
  return count;
}

/// `sum` with the remainder `digit`, which it holds `scale` times, merged into the digit above it.
std::optional<Polynomial> merge_digit(const Polynomial& sum, const Polynomial& scale, const Expr& digit) {
  const Polynomial x = argument(digit, 0);
  const Polynomial base = argument(digit, 1);
  const Polynomial above = quotient(x, base);
  const Polynomial rest = sum - scale * Polynomial::of(digit);
  const size_t digits = count_digits(sum);
  const Polynomial carried = rest - scale * base * above;
  if (count_digits(carried) < count_digits(rest) && count_digits(carried + scale * x) < digits)
    return carried + scale * x;
  for (const Term& term : rest.terms()) {
    for (const Expr& atom : term.atoms) {
      if (!is_digit(atom, Op::floor_mod)) continue;
      const Polynomial next_base = argument(atom, 1);
      const Polynomial others = rest - scale * base * remainder(above, next_base);
      if (others.terms().size() >= rest.terms().size()) continue;
      if (Polynomial merged = others + scale * remainder(x, base * next_base); count_digits(merged) < digits)
        return merged;
    }
  }
  return std::nullopt;
}

std::optional<Polynomial> merge_any_digit(const Polynomial& sum) {
  for (const Term& term : sum.terms()) {
    for (const Expr& atom : term.atoms) {
      if (!is_digit(atom, Op::floor_mod) || count_digits(sum) == atom->size) continue;
      if (auto merged = merge_digit(sum, slope(sum, atom), atom)) return merged;
    }
  }
  return std::nullopt;
}

}  // namespace

Polynomial quotient(const Polynomial& dividend, const Polynomial& divisor) {
  if (!positive(divisor)) return opaque(Op::floor_div, dividend, divisor);
  const auto [whole, rest] = split(dividend, divisor);
  if (within(rest, divisor)) return whole;
  if (const auto found = factor_out(rest, divisor)) return whole + quotient(found->parts.whole, found->times);
  if (const auto atom = rest.as_atom(); atom && is_digit(*atom, Op::floor_mod)) {
    // x % (a * b) / a = x / a % b
    const Split modulus = split(argument(*atom, 1), divisor);
    if (modulus.rest == 0) return whole + remainder(quotient(argument(*atom, 0), divisor), modulus.whole);
  }
  for (const Term& term : rest.terms()) {
    // (x / a + y) / b = (x + y * a) / (a * b)
    const auto atom = Polynomial(term).as_atom();
    if (!atom || !is_digit(*atom, Op::floor_div)) continue;
    const Polynomial inner = argument(*atom, 1);
    const Polynomial joined = argument(*atom, 0) + (rest - Polynomial(term)) * inner;
    if (stays_small(joined, argument(*atom, 0))) return whole + quotient(joined, inner * divisor);
  }
  return whole + opaque(Op::floor_div, rest, divisor);
}

Polynomial remainder(const Polynomial& dividend, const Polynomial& divisor) {
  if (!positive(divisor)) return opaque(Op::floor_mod, dividend, divisor);
  Polynomial rest = split(dividend, divisor).rest;
  if (within(rest, divisor)) return rest;
  if (const auto found = factor_out(rest, divisor)) {
    return remainder(found->parts.whole, found->times) * found->factor + found->parts.rest;
  }
  for (const Term& term : rest.terms()) {
    // (x % (a * b) + y) % a = (x + y) % a
    if (term.atoms.size() != 1 || !is_digit(term.atoms[0], Op::floor_mod)) continue;
    if (split(argument(term.atoms[0], 1) * term.coefficient, divisor).rest != 0) continue;
    const Polynomial inner = argument(term.atoms[0], 0);
    const Polynomial joined = rest - Polynomial(term) + inner * term.coefficient;
    if (stays_small(joined, inner)) return remainder(joined, divisor);
  }
  return opaque(Op::floor_mod, rest, divisor);
}

Polynomial recombine(Polynomial sum) {
  while (auto merged = merge_any_digit(sum)) sum = std::move(*merged);
  return sum;
}

bool never_negative(const Polynomial& value) {
  constexpr int most_substitutions = 8;
  std::optional<Polynomial> least = value;
  for (int i = 0; least && i <= most_substitutions; ++i) {
    if (bounded_below(*least)) return true;
    if (least->bounds().max < 0) return false;
    least = at_extreme(*least, true);
  }
  return false;
}

Expr not_negative(const Polynomial& value) {
  if (never_negative(value)) return boolean(true);
  if (never_negative(-1 - value)) return boolean(false);
  // 8 * i + lane < 40 becomes i < 5, which is the same for all lanes.
  for (const Term& term : value.terms()) {
    if (term.atoms.empty() || term.coefficient == Interval{}.min || std::abs(term.coefficient) == 1) continue;
    const int64_t unit = std::abs(term.coefficient);
    if (const Split parts = split(value, unit); within(parts.rest, unit)) return not_negative(parts.whole);
  }
  Polynomial small;
  for (const Term& term : value.terms()) {
    if (term.coefficient < 0) small = small - Polynomial(term);
  }
  const Polynomial large = value + small;
  if (constant_of(small) > 0 && !small.as_constant()) return (small - 1).to_expr() < large.to_expr();
  if (large.as_constant() && constant_of(large) < Interval{}.max) return small.to_expr() < (large + 1).to_expr();
  return small.to_expr() <= large.to_expr();
}

}  // namespace weft::ir
