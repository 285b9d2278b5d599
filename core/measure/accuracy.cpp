// Comparing a compilation's outputs with a reference's, and explaining why they differ.

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/print.h"
#include "ir/shape.h"
#include "measure/generation.h"
#include "measure/reference.h"

namespace weft::measure {
namespace {

std::string type_text(const graph::Array& array) {
  return fmt::format("{}{}", name_of(array.type()), ir::to_string(ir::make_shape(array.shape())));
}

/// With `by_element`, floats also pass if each is within the tolerance of ONNX's own tests. An output near zero has no
/// useful relative error, and published outputs are often rounded to that tolerance.
OutputError compare(const std::string& name, const graph::Array& actual, const graph::Array& expected, double limit,
                    bool by_element) {
  const bool exact = !is_float(actual.type());
  OutputError result{.name = name, .limit = exact ? 0 : limit};
  if (actual.shape() != expected.shape() || exact == is_float(expected.type())) {
    result.error = result.largest = INFINITY;
    result.note = fmt::format("it is {}, and {} was expected", type_text(actual), type_text(expected));
    return result;
  }
  int64_t outliers = 0;
  for (int64_t i = 0; i < actual.size(); ++i) {
    const double value = actual.real_at(i);
    const double wanted = expected.real_at(i);
    const bool same = exact ? actual.at(i).integer == expected.at(i).integer
                            : value == wanted || (std::isnan(value) && std::isnan(wanted));
    if (same) continue;
    const double difference = std::isfinite(value - wanted) ? std::abs(value - wanted) : INFINITY;
    result.largest = std::max(result.largest, difference);
    if (exact || std::isinf(difference) || difference > 1e-7 + 1e-3 * std::abs(wanted)) ++outliers;
  }
  result.error = graph::relative_error(actual, expected);
  result.passed = exact ? outliers == 0 || limit >= 1 : result.error <= limit || (by_element && outliers == 0);
  if (exact && outliers > 0) result.note = fmt::format("{} of {} elements differ", outliers, actual.size());
  return result;
}

/// A value that lies at a threshold can fall on either side, and so change an extent that comes from data.
void allow_for_found_extents(OutputError& result, const graph::Graph& graph, const ir::Shape& shape,
                             const graph::Array& actual, const graph::Array& expected, double limit) {
  if (actual.shape() == expected.shape() || expected.shape().size() != shape.size()) return;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (actual.shape()[axis] != expected.shape()[axis] && !is_found(graph, shape[axis])) return;
  }
  result.passed = limit >= 1;
  if (result.passed) {
    result.error = result.largest = 1;
  } else {
    result.note +=
        ". That size comes from data, and rounding can change it where a value lies at a threshold. Try other --data, "
        "or accept any size with --tolerance 1";
  }
}

/// Adds `note` to each output that failed by its values.
Verification with_note(Verification verification, const std::string& note) {
  for (OutputError& output : verification.outputs) {
    if (output.passed || !std::isfinite(output.error) || note.empty()) continue;
    output.note += (output.note.empty() ? "" : "; ") + note;
  }
  return verification;
}

/// Notes the integer outputs that fail in a model that sorts, and returns whether there are any.
bool note_changed_order(Verification& verification, const graph::Graph& graph,
                        const std::vector<graph::Array>& outputs) {
  const auto sorts = [](const graph::Operator& op) { return op.as<graph::Sort>() != nullptr; };
  if (std::ranges::none_of(graph.operators, sorts)) return false;
  bool found = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    OutputError& output = verification.outputs[i];
    if (output.passed || is_float(outputs[i].type()) || !std::isfinite(output.error)) continue;
    output.note +=
        ". The model sorts, and scores that almost tie can change places. Try --data with clearer scores, or accept "
        "any order with --tolerance 1";
    found = true;
  }
  return found;
}

/// The inputs, with the last two bits of each float32 changed.
Tensors nudged(Tensors inputs) {
  for (auto& [name, given] : inputs) {
    if (given.type() != DType::f32) continue;
    graph::Array changed(given.type(), given.shape());
    for (int64_t i = 0; i < given.size(); ++i)
      changed.set(i, {.real = given.real_at(i) * (i % 2 == 0 ? 1 + 0x1p-22 : 1 - 0x1p-22)});
    given = std::move(changed);
  }
  return inputs;
}

/// Notes each output that fails by about as much as the reference itself moves, from `own` to `moved`. It returns
/// whether that explains all the failures.
bool note_amplified_rounding(Verification& verification, const std::vector<graph::Array>& own,
                             const std::vector<graph::Array>& moved) {
  bool explains_all = true;
  for (size_t i = 0; i < verification.outputs.size(); ++i) {
    OutputError& output = verification.outputs[i];
    if (output.passed) continue;
    const bool comparable = is_float(own[i].type()) && own[i].shape() == moved[i].shape();
    const double movement = comparable ? graph::relative_error(moved[i], own[i]) : 0;
    if (!std::isfinite(movement) || movement < output.limit / 2 || output.error > 30 * movement) {
      explains_all = false;
      continue;
    }
    output.note = fmt::format(
        "the model amplifies rounding: a change in the last bits of its inputs moves the "
        "reference by {:.1e}. To accept that, give --tolerance {:.1g}",
        movement, 3 * std::max(output.error, movement));
  }
  return explains_all;
}

}  // namespace

Verification check_outputs(Session& session, const Compilation& compilation, const Document& document, const Data& data,
                           const std::vector<graph::Array>& outputs, double tolerance, const Progress& progress) {
  const bool given = !data.expected.empty();
  if (given && data.expected.size() != outputs.size()) {
    fail(ErrorKind::invalid, "the model has {} outputs, and the data has values for {}", outputs.size(),
         data.expected.size());
  }
  const double limit = tolerance > 0 ? tolerance : default_tolerance(compilation);
  const auto compare_with = [&](const Expectation& expected) {
    Verification verification{expected.source};
    if (!data.partly_expected.empty())
      verification.reference = "the expected outputs, and for the rest " + expected.source;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = compilation.graph.outputs[i].name;
      const auto own = data.partly_expected.find(name);
      const graph::Array& wanted = own == data.partly_expected.end() ? expected.outputs[i] : own->second;
      verification.outputs.push_back(compare(name, outputs[i], wanted, limit, tolerance == 0));
      const ir::Shape& shape = compilation.graph[compilation.graph.outputs[i].tensor].shape;
      allow_for_found_extents(verification.outputs.back(), compilation.graph, shape, outputs[i], wanted, limit);
    }
    return verification;
  };
  const auto compare_with_own = [&] {
    return compare_with(expect(session, compilation, document, *compilation.import, data.inputs, limit, progress));
  };
  const bool quantises = has_ties(compilation);
  if (given) {
    return with_note(
        compare_with({data.expected, "the expected outputs"}),
        quantises ? "the model quantises, so ties may have been rounded differently: check it without expected outputs"
                  : "");
  }

  const tuner::Reference choice = session.environment().reference;
  const auto is_explained = [&](Verification& failed) {
    if (note_changed_order(failed, compilation.graph, outputs)) return true;
    const auto reference = [&](const Tensors& in) { return run_reference(session, compilation.import, in, progress); };
    return !quantises && std::isfinite(failed.error()) &&
           note_amplified_rounding(failed, reference(data.inputs), reference(nudged(data.inputs)));
  };
  const auto judge_by_own = [&] {
    Verification result = compare_with_own();
    if (!result.passed()) is_explained(result);
    return result;
  };
  if (choice == tuner::Reference::weft) return judge_by_own();
  const OnnxRuntimeOutputs theirs = run_onnx_runtime(session, compilation, data.inputs, progress);
  if (!theirs.obstacle.empty()) {
    const std::string complaint = "ONNX Runtime cannot be the reference. " + theirs.obstacle;
    if (choice == tuner::Reference::onnx_runtime) throw Error(ErrorKind::failed, complaint);
    if (theirs.failed) session.parts().warnings.push_back(complaint);
    return judge_by_own();
  }
  Verification verification = compare_with({theirs.outputs, "ONNX Runtime " + theirs.version});
  if (verification.passed()) return verification;
  if (choice == tuner::Reference::best && std::ranges::count(compilation.graph.symbols, graph::random_symbol()) > 0) {
    session.parts().warnings.emplace_back(
        "The model draws random numbers, and ONNX Runtime draws others, so the reference is Weft's own");
    return judge_by_own();
  }
  if (is_explained(verification)) return verification;

  // Weft's own reference shares the import, so it tells a fault of the kernels from a different reading of the model.
  Verification second = compare_with_own();
  if (!second.passed()) return verification;
  if (quantises && choice == tuner::Reference::best && std::isfinite(verification.error())) {
    session.parts().warnings.push_back(
        fmt::format("ONNX Runtime's outputs differ by {:.1e}. The model quantises, and ties that are rounded "
                    "differently can explain "
                    "a few percent, so the reference is Weft's own",
                    verification.error()));
    return second;
  }
  return with_note(
      std::move(verification),
      "the kernels agree with the unoptimised graph (--reference weft), so the import or ONNX Runtime is at fault");
}

Verification verify(Session& session, const Compilation& compilation, const Document& document, const Data& data,
                    double tolerance, const Progress& progress) {
  if (compilation.import->decoder) return verify_generation(session, compilation, document, tolerance, progress);
  const std::vector<graph::Array> outputs = run(session, compilation, document, data.inputs, progress);
  return check_outputs(session, compilation, document, data, outputs, tolerance, progress);
}

}  // namespace weft::measure
