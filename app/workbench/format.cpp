#include "format.h"

#include <QLocale>
#include <QRegularExpression>
#include <cmath>

#include "report/report.h"
#include "support/text.h"

namespace weft::workbench {

QString to_text(const std::string& text) { return QString::fromStdString(text); }

QStringList to_texts(const std::vector<std::string>& texts) {
  QStringList result;
  for (const std::string& text : texts) result << to_text(text);
  return result;
}

QString prose(const std::string& text) {
  static const QRegularExpression name("`([^`\n]*)`");
  static const QRegularExpression advice(": give \\w+ with --\\w+.*");
  return to_text(text).remove(advice).replace(" --dim ", " ").replace(name, "“\\1”");
}

QString time_text(double microseconds) { return to_text(weft::time_text(microseconds)); }

QString duration_text(double seconds) { return to_text(weft::duration_text(std::round(seconds))); }

QString bytes_text(double bytes) { return to_text(format_value(bytes, Unit::bytes)); }

QString flops_text(double flops) { return to_text(format_value(flops, Unit::flops)); }

QString error_text(double error) { return to_text(format_value(error, Unit::error)); }

QString count_text(int64_t count, const QString& unit) {
  return QLocale(QLocale::English).toString(qlonglong{count}) + ' ' + unit + (count == 1 ? "" : "s");
}

QString short_name(const QString& name) {
  return name.size() > 28 && name.count('/') > 2 ? "…/" + name.section('/', -2) : name;
}

QString tooltip_text(const QString& text) {
  if (text.isEmpty()) return {};
  return QString("<p style='white-space:%1'>%2</p>").arg(text.size() < 70 ? "pre" : "pre-wrap", text.toHtmlEscaped());
}

QString label_text(QString text) { return text.replace('&', "&&"); }

}  // namespace weft::workbench
