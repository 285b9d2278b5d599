#include "export/trial.h"

#include <algorithm>
#include <array>

#include "runtime/generator.h"
#include "support/error.h"
#include "support/progress.h"

namespace weft::exporting {
namespace {

std::vector<int32_t> integers_of(const graph::Array& array) {
  std::vector<int32_t> values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = static_cast<int32_t>(array.at(i).integer);
  return values;
}

}  // namespace

std::vector<int64_t> trial_positions(const std::vector<graph::Array>& inputs) {
  const std::vector<int32_t> lengths = integers_of(inputs.at(1));
  std::vector<int64_t> positions;
  for (const int32_t more : {0, 1}) {
    for (const int32_t length : lengths) positions.push_back(length + more - 1);
  }
  positions.push_back(lengths.at(0) + 1);
  return positions;
}

std::vector<graph::Array> run_trial(const GeneratorCalls& calls, const std::vector<graph::Array>& inputs) {
  const std::vector<int32_t> tokens = integers_of(inputs.at(0));
  const std::vector<int32_t> lengths = integers_of(inputs.at(1));
  graph::Array result(DType::f32, {2 * std::ssize(lengths) + 1, calls.vocabulary});
  auto* logits = reinterpret_cast<float*>(result.mutable_bytes().data());
  const auto step = [&](std::span<const int32_t> sequences) {
    for (const int32_t token : calls.step(sequences, logits)) {
      const int64_t best = std::max_element(logits, logits + calls.vocabulary) - logits;
      if (token != best)
        fail(ErrorKind::failed, "greedy sampling chose the token {}, where {} is the best", token, best);
      logits += calls.vocabulary;
    }
  };
  std::vector<int32_t> sequences;
  for (const int32_t length : lengths) {
    sequences.push_back(calls.open());
    if (inputs.size() > 2) calls.encode(sequences.back(), inputs[2]);
    calls.extend(sequences.back(), 0, std::span(tokens).first(length));
  }
  step(sequences);
  for (size_t i = 0; i < sequences.size(); ++i) calls.extend(sequences[i], lengths[i], {&tokens.at(lengths[i]), 1});
  step(sequences);
  calls.extend(sequences[0], lengths[0] + 1, {&tokens.at(lengths[0] + 1), 1});
  step(std::span(sequences).first(1));
  return {result};
}

std::vector<graph::Array> run_trial(const std::shared_ptr<const runtime::Executable>& model,
                                    const std::vector<graph::Array>& inputs) {
  runtime::Generator generator(model);
  const auto encode = [&](int32_t sequence, const graph::Array& source) {
    generator.encode(sequence, source.bytes().data(), source.size());
  };
  const auto extend = [&](int32_t sequence, int64_t kept, std::span<const int32_t> tokens) {
    generator.rewind(sequence, kept);
    generator.append(sequence, tokens);
  };
  const auto step = [&](std::span<const int32_t> sequences, float* logits) {
    std::vector<runtime::NextToken> results(sequences.size());
    generator.step(sequences, results, logits);
    std::vector<int32_t> tokens(results.size());
    std::ranges::transform(results, tokens.begin(), &runtime::NextToken::token);
    return tokens;
  };
  return run_trial({model->plan().generation.vocabulary, [&] { return generator.open({}); }, encode, extend, step},
                   inputs);
}

graph::Array time_steps(const std::shared_ptr<const runtime::Executable>& model,
                        const std::vector<graph::Array>& inputs) {
  const std::vector<int32_t> tokens = integers_of(inputs.at(0));
  const std::vector<int32_t> points = integers_of(inputs.at(1));
  const int32_t most_steps = model->device().uses_host_memory() ? 4 : 16;
  runtime::Generator generator(model);
  std::vector<int32_t> sequences;
  std::vector<double> times;
  for (size_t i = 0; i < points.size(); i += 2) {
    const int32_t rows = points[i];
    // One step comes before the timed ones, and a GPU has then begun the next, as it has after the last.
    const int32_t steps = std::clamp(points[i + 1] - 3, 1, most_steps);
    const int32_t start = points[i + 1] - steps - 1;
    while (std::ssize(sequences) < rows) {
      sequences.push_back(generator.open({}));
      if (inputs.size() > 2) generator.encode(sequences.back(), inputs[2].bytes().data(), inputs[2].size());
    }
    const std::span batch = std::span(sequences).first(rows);
    std::vector<runtime::NextToken> results(rows);
    std::array<double, 3> rounds = {};
    for (double& us : rounds) {
      for (const int32_t sequence : batch) {
        const int64_t kept = std::min<int64_t>(std::ssize(generator.tokens(sequence)), start);
        generator.rewind(sequence, kept);
        generator.append(sequence, std::span(tokens).subspan(kept, start - kept));
      }
      generator.step(batch, results);
      const Stopwatch watch;
      for (int32_t step = 0; step < steps; ++step) generator.step(batch, results);
      us = 1e6 * watch.seconds() / steps;
    }
    std::ranges::sort(rounds);
    times.push_back(rounds[1]);
  }
  return graph::Array::of(DType::f64, {std::ssize(times)}, times);
}

}  // namespace weft::exporting
