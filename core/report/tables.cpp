// The tables of a report.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/regions.h"
#include "report/report.h"
#include "support/error.h"
#include "tuner/kernel_status.h"

namespace weft::report {
namespace {

Cell number(auto value) { return static_cast<double>(value); }
Cell if_known(auto value) { return value > 0 ? number(value) : Cell(); }
Cell optional_cell(const std::optional<double>& value) { return value ? Cell(*value) : Cell(); }
Cell time_cell(const std::optional<Timing>& time) { return time ? Cell(time->median) : Cell(); }

/// Joins what `text` gives for each item.
std::string listed(const auto& items, const auto& text) {
  std::string list;
  for (const auto& item : items) list += (list.empty() ? "" : ", ") + std::string(text(item));
  return list;
}

std::string kernel_names(const Compilation& compilation, const std::vector<fusion::GroupId>& groups) {
  std::set<KernelId> kernels;
  for (const fusion::GroupId group : groups) kernels.insert(compilation.kernel_of[group]);
  return listed(kernels, [&](KernelId kernel) { return compilation.kernels[kernel].name; });
}

Cell speed_up(const Cell& own, const std::optional<double>& other) {
  const double* us = std::get_if<double>(&own);
  return us && other && *us > 0 ? Cell(*other / *us) : Cell();
}

}  // namespace

Table sorted_by(Table table, std::string_view title) {
  const auto column = std::ranges::find(table.columns, title, &Column::title) - table.columns.begin();
  std::ranges::stable_sort(table.rows, {}, [&](const std::vector<Cell>& row) {
    const double* value = std::get_if<double>(&row.at(column));
    return value ? *value : HUGE_VAL;
  });
  return table;
}

Table kernel_table(const Compilation& compilation, const Document& document) {
  // A kernel alone may take much less or much more than among the others, so shares come from a run if there is one.
  const Run* run = current_run(compilation, document);
  Table table{"kernels",
              "Kernels",
              {{"Kernel"},
               {"Problem"},
               {"Count", Unit::count},
               {run != nullptr ? "In a run" : "Total alone", Unit::microseconds},
               {"Share", Unit::percent},
               {"Once alone", Unit::microseconds},
               {"Untuned", Unit::microseconds},
               {"Work", Unit::flops},
               {"Choice"},
               {"Schedule"}}};
  const std::vector<double> in_run = run != nullptr ? times_in(*run, compilation) : std::vector<double>();
  const double total =
      run != nullptr ? std::reduce(in_run.begin(), in_run.end()) : totals_of(compilation, document).us.value_or(0);
  const std::vector<double> launches = kernel_launches(compilation);
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    const ModelKernel& kernel = compilation.kernels[id];
    const Choice choice = choice_of(compilation, document, id);
    const double us = run != nullptr ? in_run[id] : choice.time ? launches[id] * choice.time->median : 0;
    table.rows.push_back({kernel.name, problem_text(kernel), launches[id], if_known(us),
                          if_known(total > 0 ? us / total : 0), time_cell(choice.time), time_cell(choice.untuned_time),
                          if_known(kernel.flops), basis_text(compilation, document, id), to_string(choice.schedule)});
  }
  return table;
}

Table candidate_table(const Compilation& compilation, const Document& document, KernelId kernel) {
  Table table{"candidates_" + compilation.kernels[kernel].name,
              "Candidates of " + compilation.kernels[kernel].name,
              {{"Schedule"},
               {"Outcome"},
               {"Time", Unit::microseconds},
               {"Low", Unit::microseconds},
               {"High", Unit::microseconds},
               {"Registers", Unit::count},
               {"Shared memory", Unit::bytes},
               {"Occupancy", Unit::percent},
               {"Reason"}}};
  const std::vector<Trial> trials = trials_of(compilation, document, kernel);
  const bool sustained = std::ranges::any_of(trials, [](const Trial& trial) { return trial.sustained_us > 0; });
  if (sustained) table.columns.push_back({"Sustained", Unit::microseconds});
  for (const Trial& trial : trials) {
    table.rows.push_back({to_string(trial.schedule), std::string(name_of(trial.outcome)), if_known(trial.time.median),
                          if_known(trial.time.low), if_known(trial.time.high), if_known(trial.registers),
                          if_known(trial.shared_bytes), if_known(trial.occupancy), trial.reason});
    if (sustained) table.rows.back().push_back(if_known(trial.sustained_us));
  }
  return table;
}

Table baseline_table(const Compilation& compilation, const Document& document) {
  Table table{"baselines",
              "Baselines",
              {{"Kernel"},
               {"Weft", Unit::microseconds},
               {"Untuned", Unit::microseconds},
               {"Unfused", Unit::microseconds},
               {"Vendor", Unit::microseconds},
               {"Speed-up on vendor", Unit::ratio},
               {"Roofline (estimate)", Unit::microseconds},
               {"Vendor's library"}}};
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    const Choice choice = choice_of(compilation, document, id);
    Baseline unfused;
    Baseline roofline;
    Baseline vendor;
    for (const Baseline& baseline : baselines_of(compilation, document, id)) {
      if (baseline.name == "untuned") continue;
      (baseline.name == "unfused" ? unfused : baseline.name == "roofline" ? roofline : vendor) = baseline;
    }
    const Cell own = time_cell(choice.time);
    table.rows.push_back({compilation.kernels[id].name, own, time_cell(choice.untuned_time), optional_cell(unfused.us),
                          optional_cell(vendor.us), speed_up(own, vendor.us), optional_cell(roofline.us),
                          vendor.us ? vendor.name + ". " + vendor.note : vendor.note});
  }
  return table;
}

Table run_baseline_table(const Run& run) {
  Table table{"model_baselines",
              "The whole model",
              {{"Baseline"},
               {"Weft", Unit::microseconds},
               {"Its time", Unit::microseconds},
               {"Speed-up", Unit::ratio},
               {"Note"}}};
  for (const Baseline& baseline : run.baselines) {
    const double own = baseline.comparison ? baseline.comparison->us() : run.median_us;
    const std::string verdict = baseline.comparison ? "In turns, Weft is " + describe(*baseline.comparison) + ". " : "";
    table.rows.push_back(
        {baseline.name, own, optional_cell(baseline.us), speed_up(own, baseline.us), verdict + baseline.note});
  }
  return table;
}

Table boundary_table(const Compilation& compilation) {
  Table table{"boundaries", "Boundaries", {{"Tensor"}, {"Written by"}, {"Read by"}, {"Can be fused"}, {"Reason"}}};
  for (const fusion::Boundary& boundary : compilation.partition.boundaries) {
    table.rows.push_back({compilation.graph[boundary.tensor].name, kernel_names(compilation, boundary.writers),
                          kernel_names(compilation, boundary.readers), boundary.forcible ? "yes" : "no",
                          boundary.reason});
  }
  return table;
}

Table choice_table(const Compilation& compilation, const Document& document) {
  Table table{"choices", "Choice points", {{"Choice"}, {"Set"}, {"Tensor"}, {"Count", Unit::count}, {"Outcome"}}};
  const auto add = [&](const auto& choice, const std::string& outcome) {
    if (choice.tensors.empty()) return;
    table.rows.push_back(
        {choice.kind, choice.on ? "on" : "off", choice.tensors.front(), number(choice.tensors.size()), outcome});
  };
  const auto is_decided = [&](const auto& choice) {
    return std::ranges::any_of(choice.tensors, [&](const std::string& tensor) {
      return decision_on(document.decisions, choice.kind, tensor).has_value();
    });
  };
  for (const ChoiceTrial& trial : choice_trials_of(compilation, document)) {
    add(trial, outcome_of(trial) + (is_decided(trial) ? " Your choice outranks this." : ""));
  }
  for (const ChoiceFamily& family : choice_families(compilation)) {
    if (is_decided(family)) add(family, "Your choice.");
  }
  return table;
}

Table node_table(const Compilation& compilation) {
  Table table{"nodes", "Nodes of the model", {{"Node"}, {"Type"}, {"Kernel"}, {"Changes"}}};
  const std::vector<onnx::Node>& nodes = compilation.import->model->onnx.graph.nodes;
  for (size_t node = 0; node < nodes.size(); ++node) {
    const Fate& fate = compilation.fates[node];
    std::string changes;
    for (const size_t index : fate.changes) {
      const graph::Change& change = compilation.graph.history[index];
      changes += fmt::format("{}{}: {}", changes.empty() ? "" : " ", change.pass, change.description);
    }
    table.rows.push_back(
        {nodes[node].name, onnx::qualified_type(nodes[node]), kernel_names(compilation, fate.groups), changes});
  }
  return table;
}

Table verification_table(const Verification& verification) {
  Table table{
      "outputs",
      "Outputs against " + verification.reference,
      {{"Output"}, {"Error", Unit::error}, {"Limit", Unit::error}, {"Largest difference", Unit::error}, {"Result"}}};
  for (const OutputError& output : verification.outputs) {
    const std::string result = output.passed ? "passed" : output.note.empty() ? "FAILED" : "FAILED: " + output.note;
    table.rows.push_back({output.name, output.error, output.limit, output.largest, result});
  }
  return table;
}

Table accuracy_table(const Compilation& compilation, const AccuracyTrace& trace) {
  Table table{"accuracy",
              "Error after each kernel",
              {{"Kernel"},
               {"Error", Unit::error},
               {"Magnitude", Unit::error},
               {"Overflows", Unit::count},
               {"Verdict"},
               {"Tensor"}}};
  for (size_t i = 0; i < trace.tensors.size(); ++i) {
    const TensorAccuracy& tensor = trace.tensors[i];
    const std::string verdict = trace.first_divergence == i ? "first to diverge" : "";
    table.rows.push_back({kernel_names(compilation, {tensor.group}), tensor.error, tensor.magnitude,
                          if_known(tensor.overflows), verdict, tensor.tensor});
  }
  return table;
}

Table run_table(const Run& run) {
  Table table{"launches",
              "Launches of run " + run.label,
              {{"Kernel"}, {"Time", Unit::microseconds}, {"First node"}, {"Schedule"}}};
  for (const KernelTime& kernel : run.kernels) {
    table.rows.push_back({kernel.name, kernel.us, kernel.nodes.empty() ? "" : kernel.nodes[0], kernel.schedule});
  }
  return table;
}

Table run_summary_table(const Run& run) {
  Table table{"run",
              fmt::format("Run {} ({}; {})", run.label, run.device, run.description),
              {{"Kernel"},
               {"Count", Unit::count},
               {"Mean time", Unit::microseconds},
               {"Total", Unit::microseconds},
               {"Share", Unit::percent},
               {"Schedule"}}};
  struct Sum {
    const KernelTime* first = nullptr;
    double count = 0;
    double us = 0;
  };
  std::vector<Sum> sums;
  std::map<std::string, size_t> positions;
  double total = 0;
  for (const KernelTime& kernel : run.kernels) {
    const auto [position, is_new] = positions.try_emplace(kernel.name, sums.size());
    Sum& sum = is_new ? sums.emplace_back(Sum{&kernel}) : sums[position->second];
    sum.count += 1;
    sum.us += kernel.us;
    total += kernel.us;
  }
  std::ranges::stable_sort(sums, std::greater(), &Sum::us);
  for (const Sum& sum : sums) {
    table.rows.push_back({sum.first->name, sum.count, sum.us / sum.count, sum.us,
                          total > 0 ? Cell(sum.us / total) : Cell(), sum.first->schedule});
  }
  return table;
}

Table sweep_table(const std::string& dimension, const std::vector<SweepPoint>& points) {
  Table table{"sweep",
              "Latency and throughput over " + dimension,
              {{dimension, Unit::count},
               {"Latency", Unit::microseconds},
               {dimension + " per second", Unit::count},
               {"Kernels"},
               {"ONNX Runtime", Unit::microseconds},
               {"Weft is"}}};
  for (const SweepPoint& point : points) {
    const Baseline runtime = point.onnx_runtime.value_or(Baseline());
    table.rows.push_back({static_cast<double>(point.size), point.us, point.throughput(),
                          std::string(point.tuned ? "tuned" : "untuned"), optional_cell(runtime.us),
                          runtime.comparison ? describe(*runtime.comparison) : runtime.note});
  }
  return table;
}

Table advice_table(const std::vector<advice::Finding>& findings) {
  Table table{"advice",
              "Findings",
              {{"No.", Unit::count},
               {"Measured gain", Unit::microseconds},
               {"Above roofline (estimate)", Unit::microseconds},
               {"What to try"}}};
  for (const advice::Finding& finding : findings) {
    const Cell stake = finding.stake_us;
    table.rows.push_back({static_cast<double>(table.rows.size() + 1), finding.gain ? stake : Cell(),
                          finding.gain ? Cell() : stake, finding.title});
  }
  return table;
}

Table comparison_table(const Run& before, const Run& after) {
  Table table{"comparison",
              fmt::format("From run {} to run {}", before.label, after.label),
              {{"Kernels before"},
               {"Kernels after"},
               {"Before", Unit::microseconds},
               {"After", Unit::microseconds},
               {"Change", Unit::microseconds},
               {"First node"}}};
  for (const MatchedKernels& match : compare_runs(before, after)) {
    const KernelTime& first = match.before.empty() ? after.kernels[match.after[0]] : before.kernels[match.before[0]];
    table.rows.push_back({listed(match.before, [&](size_t i) { return before.kernels[i].name; }),
                          listed(match.after, [&](size_t i) { return after.kernels[i].name; }), match.before_us,
                          match.after_us, match.after_us - match.before_us, first.nodes.empty() ? "" : first.nodes[0]});
  }
  return table;
}

std::vector<Table> report_tables(const Compilation& compilation, const Document& document, const ReportExtras& extras) {
  std::vector<Table> tables = {kernel_table(compilation, document)};
  if (document.results.ceilings) tables.push_back(baseline_table(compilation, document));
  if (const auto checked = verification_of(compilation, document)) tables.push_back(verification_table(*checked));
  if (extras.accuracy) tables.push_back(accuracy_table(compilation, *extras.accuracy));
  const std::vector<Run>& runs = document.results.runs;
  if (!runs.empty()) {
    tables.insert(tables.end(),
                  {run_baseline_table(runs.back()), run_summary_table(runs.back()), run_table(runs.back())});
  }
  if (runs.size() > 1) tables.push_back(comparison_table(runs[runs.size() - 2], runs.back()));
  tables.push_back(choice_table(compilation, document));
  tables.push_back(boundary_table(compilation));
  tables.push_back(node_table(compilation));
  for (KernelId id = 0; id < std::ssize(compilation.kernels); ++id) {
    if (choice_of(compilation, document, id).time) {
      tables.push_back(sorted_by(candidate_table(compilation, document, id), "Time"));
    }
  }
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

}  // namespace weft::report
