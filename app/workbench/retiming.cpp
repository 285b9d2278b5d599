#include "retiming.h"

#include <cmath>

#include "format.h"

namespace weft::workbench {

project::Tensors inputs_to_time(const Workspace::Snapshot& now) {
  return now.own_data && !now.compilation->graph.controls.empty() ? now.own_data->inputs : project::Tensors();
}

QString drift_text(const project::Comparison& verdict, double latency_us) {
  constexpr double most_drift = 1.2;
  if (std::abs(std::log(latency_us / verdict.us())) <= std::log(most_drift)) return {};
  return QString(" Timed just after, it takes %1: the machine's speed drifts, which a verdict allows for.")
      .arg(time_text(latency_us));
}

void time_after_verdict(Workspace& workspace, const std::optional<project::Comparison>& verdict,
                        const QString& message) {
  const std::string judged = project::fingerprint(*workspace.compilation(), workspace.document());
  workspace.record_run();
  if (!verdict) return;
  auto* once = new QObject(&workspace.history());
  workspace.listen(once, changed::activity, [&workspace, once, judged, verdict = *verdict, message](unsigned) {
    if (workspace.busy()) return;
    delete once;
    const project::Run* run = workspace.current_run();
    const QString drift = run && run->fingerprint == judged ? drift_text(verdict, run->median_us) : QString();
    if (!drift.isEmpty()) workspace.tell(message + drift, tone_of(verdict));
  });
}

}  // namespace weft::workbench
