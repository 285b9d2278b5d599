#include "report/inspection.h"

#include <fmt/format.h>

#include "ir/print.h"
#include "ir/shape.h"

namespace weft::report {

Table parameter_table(const std::vector<advice::ScheduleParameter>& parameters) {
  Table table{"parameters", "Parameters", {{"Parameter"}, {"Value", Unit::count}, {"Legal values"}, {"Meaning"}}};
  for (const advice::ScheduleParameter& parameter : parameters) {
    table.rows.push_back({parameter.name, static_cast<double>(parameter.value),
                          fmt::format("{}", fmt::join(parameter.legal, ", ")), parameter.meaning});
  }
  return table;
}

Table statistics_table(const TensorValues& tensor) {
  const Statistics& of = tensor.statistics;
  Table table{"statistics", tensor.name, {{"Of the tensor"}, {"Value"}}};
  const auto add = [&](const char* name, const std::string& value) { table.rows.push_back({name, value}); };
  const auto share = [&](int64_t count) {
    return fmt::format("{} ({})", format_value(static_cast<double>(count), Unit::count),
                       format_value(static_cast<double>(count) / static_cast<double>(of.count), Unit::percent));
  };
  add("Type", std::string(name_of(tensor.values.type())) + ir::to_string(ir::make_shape(tensor.values.shape())));
  add("Size", format_value(static_cast<double>(tensor.values.bytes().size()), Unit::bytes));
  if (!of.histogram.empty()) {
    const int digits = is_float(tensor.values.type()) ? 5 : 19;
    add("Range", fmt::format("{:.{}g} to {:.{}g}", of.least, digits, of.most, digits));
    add("Mean", fmt::format("{:.5g}", of.mean));
    add("Deviation", fmt::format("{:.5g}", of.deviation));
    add("Zeros", share(of.zeros));
  }
  if (of.nans > 0) add("NaNs", share(of.nans));
  if (of.infinities > 0) add("Infinities", share(of.infinities));
  return table;
}

Table histogram_table(const Statistics& statistics) {
  Table table{"histogram", "Histogram", {{"From"}, {"To"}, {"Elements", Unit::count}}};
  const auto edge = [&](size_t bin) {
    return fmt::format("{:.5g}", statistics.low + static_cast<double>(bin) * statistics.width);
  };
  for (size_t bin = 0; bin < statistics.histogram.size(); ++bin) {
    table.rows.push_back({edge(bin), edge(bin + 1), static_cast<double>(statistics.histogram[bin])});
  }
  return table;
}

Table held_table(const Compilation& compilation, const std::vector<HeldTensor>& tensors) {
  Table table{"memory", "Tensors", {{"Tensor"}, {"Size", Unit::bytes}, {"Type"}, {"From"}, {"Until"}}};
  const auto launch = [&](fusion::GroupId group) {
    return group < 0 ? Cell()
                     : Cell(fmt::format("{} {}", group, compilation.kernels[compilation.kernel_of[group]].name));
  };
  for (const HeldTensor& tensor : tensors) {
    table.rows.push_back({tensor.name.empty() ? "(scratch memory)" : tensor.name, static_cast<double>(tensor.bytes),
                          tensor.type, launch(tensor.first), launch(tensor.last)});
  }
  return table;
}

Table difference_table(const ModelDifferences& differences) {
  Table table{"differences", "Differences", {{"Change"}, {"Type"}, {"Name"}, {"What differs"}}};
  for (const Difference& difference : differences.differences) {
    table.rows.push_back({std::string(name_of(difference.kind)), difference.type, difference.name,
                          fmt::format("{}", fmt::join(difference.details, "; "))});
  }
  return table;
}

}  // namespace weft::report
