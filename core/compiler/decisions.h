#pragma once

#include "compiler/compilation.h"

// The user's decisions and settings, edited as both front ends offer. Each function takes the compilation that the
// user is looking at.

namespace weft::compiler {

using Names = std::set<std::string>;

/// Whether a decision is for one tensor, or for it and its repeats.
enum class Reach : uint8_t { here, all_repeats };

/// The tensor, and the same tensor in each other repeat of its layer. A repeat has the same operator and shape, and
/// either the same place in an identical kernel, or a name that differs only in its numbers.
Names repeats_of(const Compilation& compilation, const std::string& tensor);

/// Ends a kernel at the tensor.
void split_at(const Compilation& compilation, const std::string& tensor, Reach reach, Decisions& decisions);
/// Fuses across the tensor. Where that alone would only move the boundary to a neighbour in a chain of operators, it
/// fuses across those too.
void fuse_across(const Compilation& compilation, const std::string& tensor, Reach reach, Decisions& decisions);
void fuse_across(const Compilation& compilation, Names tensors, Decisions& decisions);
/// Takes back a split, or a forced fusion with its chain. Returns how many decisions went.
size_t reset_fusion(const Compilation& compilation, const std::string& tensor, Reach reach, Decisions& decisions);

/// `tensors_of` the group, or of all groups of its kernel.
Names tensors_of(const Compilation& compilation, fusion::GroupId group, Reach reach);
bool is_kept_in_float32(const Compilation& compilation, fusion::GroupId group, const Decisions& decisions);
/// Whether the precision is low enough for that to mean something.
bool can_keep_in_float32(const Compilation& compilation);

/// By its name or its key.
std::optional<KernelId> find_kernel(const Compilation& compilation, const std::string& name);
/// The tensor with this name, and the tensors of all groups of the kernel with it.
Names tensors_named(const Compilation& compilation, const std::string& name, Reach reach);
/// Takes back every decision on the tensor or the kernel of this name. Returns whether there was one.
bool forget(const Compilation& compilation, const std::string& name, Reach reach, Decisions& decisions);

/// Drops the shapes that would outrank the settings' dimensions.
void release_shapes(const Import& import, Settings& settings);
/// The settings with every dimension as the import has it, but for one.
Settings with_dimension(const Import& import, Settings settings, const std::string& name, const onnx::Extent& extent);

}  // namespace weft::compiler
