#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Small ONNX files, written on the spot.

namespace weft::workbench {

struct Perceptron {
  float gain = 1;                   ///< Multiplies the hidden values, and is divided out again by the last weights.
  std::string activation = "Relu";  ///< Its type.
  std::string hidden = "hidden";    ///< The name of the activation's result.
  std::string name = "activation";  ///< The activation's own.
};

/// x[batch, 32] → first (MatMul) → product → bias (Add) → sum → activation → hidden → copy (Identity) → second → y.
void write_perceptron(const std::string& path, const Perceptron& model = {});
/// x[batch, 64] → Exp → shared, which a softmax and a product both read.
void write_fork(const std::string& path);
/// x[batch, 8] times a weight that two nodes derive.
void write_scaled(const std::string& path);
/// x, whose shape is not declared, with two more dimensions where the input `axes` says.
void write_open_unsqueeze(const std::string& path);
/// The bytes of a file of one list of int64.
std::string list_file(const std::vector<int64_t>& values);
/// The bytes of a file of one float32 tensor, whose values are seeded.
std::string tensor_file(const std::string& name, const std::vector<int64_t>& shape, float scale = 1);
/// Residual blocks of ten nodes, which all read one mask; in scopes, or with flat names.
void write_tower(const std::string& path, int blocks, bool scoped);

}  // namespace weft::workbench
