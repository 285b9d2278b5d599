#pragma once

#include "project/operations.h"
#include "tuner/tuner.h"

// What the operations share. Private to this layer.

namespace weft::project {

struct Session::Parts {
  Environment environment;
  std::vector<std::string> warnings;

  /// The worker for a `Settings::target`.
  worker::Worker& worker(const std::string& target, int threads, const Progress& progress);
  /// The worker that compiles for a target, though it may be unable to run anything.
  worker::Worker& compiler_for(const Target& target, const Progress& progress);
  /// The worker that runs on a target. Throws `ErrorKind::failed` with the cause if there is none.
  worker::Worker& runner_for(const Target& target, const Progress& progress);
  /// That one, and its helpers, which end with the result and so give their devices back.
  struct Tuners {
    std::vector<worker::Worker*> all;
    std::vector<std::unique_ptr<worker::Worker>> helpers;
  };
  Tuners tuners_for(const Target& target, const Progress& progress);
  tuner::Database& database();

  struct Started {
    worker::Options options;
    std::unique_ptr<worker::Worker> worker;
    std::optional<worker::Device> device;  ///< Once it has answered.
  };
  std::vector<Started> started;
  std::unique_ptr<tuner::Database> opened_database;
};

std::vector<Trial> trials_of(const std::vector<tuner::Record>& records);

/// Adds trials to a kernel's results. Each replaces an earlier one of the same schedule.
void add_trials(Results& results, const Compilation& compilation, const Kernel& kernel,
                const std::vector<Trial>& trials);
/// Makes the fastest of the records, if there is one, the kernel's chosen schedule.
void choose_fastest(Results& results, const Compilation& compilation, const Kernel& kernel,
                    const std::vector<tuner::Record>& records);

/// One task for each kernel, none of them selected.
std::vector<tuner::Task> tasks_of(const Compilation& compilation);

/// The plan of a graph and partition that are the compilation's or extend it, with the document's choices.
plan::Build build_plan(const Compilation& compilation, const Document& document, const graph::Graph& graph,
                       const fusion::Partition& partition);

/// The graph's inputs, in order and in its types.
std::vector<graph::Array> ordered_inputs(const graph::Graph& graph, const Tensors& inputs);

/// The outputs of the unoptimised graph, from rule-based kernels on the worker's CPU.
std::vector<graph::Array> run_reference(Session& session, const ImportPtr& import, const Tensors& inputs,
                                        const Progress& progress);

/// Compares outputs with `data.expected`, else with the reference's.
Verification check_outputs(Session& session, const Compilation& compilation, const Document& document, const Data& data,
                           const std::vector<graph::Array>& outputs, double tolerance, const Progress& progress);

}  // namespace weft::project
