#pragma once

#include "job.h"

// Each command returns its exit status, or throws.

namespace weft::cli {

inline constexpr int status_done = 0;
inline constexpr int status_failed = 1;
inline constexpr int status_invalid = 2;
inline constexpr int status_unsupported = 3;
inline constexpr int status_interrupted = 130;

// show.cpp: these need no device.
int inspect(Job& job);
int explain(Job& job);
int report(Job& job);
int compare(const Arguments& arguments);
int sample(const Arguments& arguments);

// look.cpp
int inspect_tensor(Job& job);
int explain_memory(Job& job);
int diff(Job& job);
int reduce(Job& job);

// check.cpp
int check(const Arguments& arguments, const Progress& progress);

// execute.cpp
int run(Job& job);
int verify(Job& job);
int tune(Job& job);

// ship.cpp
int export_library(Job& job);
int compile(Job& job);

// generate.cpp
int generate(Job& job);

// bench.cpp
int bench(Job& job);
int advise(Job& job);

// quantise.cpp
int quantise_model(Job& job);

// cache.cpp
int cache(const Arguments& arguments);

// device.cpp
int device(const Arguments& arguments, const Progress& progress);
/// Runs a command. If a host lacks Weft, it asks at a terminal whether to copy it there, and then runs it again.
int offer_to_install(const Arguments& arguments, const Progress& progress, const std::function<int()>& command);

/// "54 kernels from 122 nodes, for NVIDIA H100 80GB HBM3 (fp16, batch=1)".
std::string headline(const project::Compilation& compilation);
/// Prints the table of choice points after a blank line, if any was tried or set.
void print_choices(const project::Compilation& compilation, const project::Document& document);

}  // namespace weft::cli
