#include "report/step_table.h"

#include <cmath>

namespace weft::report {

Table step_table(const std::vector<StepTime>& times) {
  Table table{"steps",
              "A step with its sampling",
              {{"Batch", Unit::count},
               {"Context", Unit::count},
               {"Time", Unit::microseconds},
               {"Tokens per second", Unit::count},
               {"Memory floor (estimate)", Unit::microseconds}}};
  for (const auto& [batch, context, us, floor_us] : times) {
    const auto rows = static_cast<double>(batch);
    table.rows.push_back({rows, static_cast<double>(context), us, std::round(1e6 * rows / us), floor_us});
  }
  return table;
}

}  // namespace weft::report
