#pragma once

#include "quantise/codes.h"
#include "quantise/statistics.h"

// Dividing an activation's channel by a factor, and multiplying the weights that read it by the same, leaves a matmul
// as it was. It moves error between the two. These functions try a family of such factors, and return those with the
// least estimated error in the matmul's result; or none, if that gains too little to be worth a multiplication.

namespace weft::quantise {

/// For int8, after SmoothQuant (Xiao et al., 2023): a few outlier channels no longer set the step for all the others.
/// The activation has `steps` codes on each side of zero.
std::vector<float> smooth_outliers(const Layer& layer, const ChannelStatistics& activation, double steps);

/// For int4, after AWQ (Lin et al., 2024): the weights that meet large activations get finer steps.
std::vector<float> protect_salient_weights(const Layer& layer, const ChannelStatistics& activation, int64_t block);

/// For each channel of the activation: what an error of 1 in it adds to the squared error of the layer's results.
std::vector<double> channel_importance(const Layer& layer);

/// Raises the values that are below a quantile to it. A channel that was quiet in a few samples may not be in others.
std::vector<float> floored(std::vector<float> values, double quantile);

}  // namespace weft::quantise
