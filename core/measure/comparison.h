#pragma once

#include <functional>

#include "measure/measure.h"

// Paired comparisons, from which every verdict of "faster" or "slower" comes. Both sides run now, in short turns, so
// that whatever disturbs the machine disturbs them alike. docs/verdicts.md gives the method.

namespace weft::measure {

using tuner::Comparison;
using tuner::Verdict;

/// Runs something again and again for about so many seconds, at least once, and gives the microseconds of one run.
using Timer = std::function<double(double seconds)>;

struct ComparisonOptions {
  double seconds = 4;  ///< The time limit. A slow model passes it, for the fewest pairs that give an interval.
  double bias = 0;     ///< The relative error that no number of turns removes. It widens the interval.
};

/// How far apart two loads of one model may be on that device, through where their memory happens to lie.
double bias_of(const Target& target);

/// Times the two in turns until the interval decides, or the time limit passes.
Comparison compare(const Timer& subject, const Timer& other, const ComparisonOptions& options,
                   const Progress& progress = {});
/// The statistics of `compare`, for the times of the pairs so far.
Comparison compare_pairs(const std::vector<std::pair<double, double>>& pairs, double bias);

/// Loads a model on its device, where it stays for as long as the timer exists. The session must outlive the timer.
Timer timer_for(Session& session, const Compilation& compilation, const Document& document, const Tensors& inputs,
                const Progress& progress = {});

/// A model as it would run: one side of a comparison.
struct Contender {
  CompilationPtr compilation;
  Document document;
};

/// Compares two models as they are. Each runs on `inputs`, or without any on random ones of its own shapes.
Comparison compare(Session& session, const Contender& subject, const Contender& other, const Tensors& inputs = {},
                   double seconds = ComparisonOptions().seconds, const Progress& progress = {});

/// Whether one side has tuned kernels where the other has untuned ones, leaving out those that they share.
bool unequally_tuned(const Contender& first, const Contender& second);

struct Judgement {
  Results results;        ///< The changed document's, with what was tuned.
  Comparison comparison;  ///< Of the model after the change, against the model before it.
};

/// Did a change help? If any kernel that it adds or removes is tuned, the others are tuned first, with `tuning`'s
/// budget and listener. Then the two models are compared.
Judgement judge_change(Session& session, Contender before, Contender after, const tuner::TuneOptions& tuning = {},
                       const Tensors& inputs = {}, const Progress& progress = {});

}  // namespace weft::measure
