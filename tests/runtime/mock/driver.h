#pragma once

#include <string>
#include <vector>

// A stand-in for libcuda.so.1 that works in host memory, and refuses what the driver's manual forbids. Every kernel is
// that of sample_plan.h; its image is "cubin", and then a digit for the number of tensor maps that it takes.

struct MockDriver {
  std::vector<std::string> log;  ///< The calls that matter to a test, in words.
  std::string failing;           ///< A function that returns `failure`.
  int failure = 1;
  int capability = 90;
  int version = 13000;  ///< The runtime asks once.
  int gpus = 1;
  unsigned largest_cluster = 8;
  int live_objects = 0;  ///< Retained contexts, allocations, modules, streams, events and graphs.
  int pushed_contexts = 0;
  void* capturing_stream = nullptr;  ///< Its graph begins with one node of the caller's.
};

extern "C" MockDriver& mock_driver();
/// Ends the capture, and runs its graph once.
extern "C" void mock_replay_capture();
