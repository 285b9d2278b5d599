#include "export/trial.h"

#include <algorithm>

#include "runtime/generator.h"
#include "support/error.h"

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

}  // namespace weft::exporting
