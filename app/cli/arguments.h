#pragma once

#include <optional>
#include <string>
#include <vector>

namespace weft::cli {

/// The command line, as it was typed. docs/command-line.md says what each option means.
struct Arguments {
  std::string command;
  std::string source;
  bool json = false;

  // Settings.
  std::string model;
  bool part = false;
  std::string target;  ///< The first of `targets`.
  std::vector<std::string> targets;
  std::string precision;
  std::optional<int> threads;
  std::vector<std::string> dimensions;
  std::vector<std::string> shapes;
  std::string min_shapes;
  std::string opt_shapes;
  std::string max_shapes;
  std::vector<std::string> bindings;
  std::vector<std::string> start;
  std::vector<std::string> cut;
  std::vector<std::string> plugins;
  std::optional<int64_t> context;
  std::optional<int64_t> sequences;
  std::string entry;

  // Decisions.
  std::vector<std::string> split;
  std::vector<std::string> fuse;
  std::vector<std::string> keep_in_float32;
  std::vector<std::string> calibration;
  std::vector<std::string> choices;
  std::vector<std::string> pins;
  std::vector<std::string> forget;
  bool repeats = false;
  std::string save;

  // The environment.
  std::vector<std::string> workers;
  std::string cache;
  std::string python;
  std::string reference;

  // Of single commands.
  std::vector<std::string> kernels;
  std::string show = "candidates";
  std::string tensor;
  bool memory = false;
  std::string schedule;
  std::string binary;
  std::string data;
  std::string output;
  std::string format;
  double tolerance = 0;
  bool trace = false;
  std::string budget;
  bool schedules_only = false;
  bool baselines = false;
  std::string timeline;
  std::string sweep;
  int finding = 0;
  bool try_all = false;
  bool dry_run = false;
  bool triton = false;
  bool weights_only = false;
  bool fit = false;
  std::string label;
  std::string name;
  std::string other;
  std::vector<std::string> runs;
  int candidates = 8;
  int gpu = 0;
  bool install = false;
  std::string action;
  std::vector<std::string> operands;
  std::string age;

  // Of `generate`. What is not given is as the model's configuration has it.
  std::string prompt;
  std::string tokenizer;
  int64_t max_new_tokens = 256;
  std::optional<double> temperature;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  uint64_t seed = 0;

  struct Quantise {
    std::string format;
    double max_error = 0;
    bool survey = false;
    std::string ranges;
    std::optional<double> percentile;
    bool no_smoothing = false;
    std::optional<int> block;
    std::vector<std::string> keep_float;
    int samples = 0;
  } quantise;
};

/// Returns nothing if it has printed the help or the version. Bad usage throws `ErrorKind::invalid`.
std::optional<Arguments> parse_arguments(int count, char** words);

}  // namespace weft::cli
