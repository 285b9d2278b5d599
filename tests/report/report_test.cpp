#include "report/report.h"
#include "project/models.h"
#include "report/chrome_trace.h"

namespace weft::report {
namespace {

TEST(Report, FormatsNumbersWithUnits) {
  EXPECT_EQ(format_value(4.214, Unit::microseconds), "4.21 µs");
  EXPECT_EQ(format_value(999.7, Unit::microseconds), "1.00 ms");
  EXPECT_EQ(format_value(-25.04, Unit::microseconds), "-25.0 µs");
  EXPECT_EQ(format_value(226e6, Unit::bytes), "226 MB");
  EXPECT_EQ(format_value(12, Unit::bytes), "12 B");
}

TEST(Report, KeepsNamesAsTextInCsv) {
  const Table table{"t", "", {{"Name"}, {"Change", Unit::microseconds}}, {{"=1+1", -2.5}, {"a,\"b\"", {}}}};
  EXPECT_EQ(to_csv(table), "Name,Change (us)\r\n\"'=1+1\",-2.5\r\n\"a,\"\"b\"\"\",\r\n");
}

TEST(Report, ATraceShowsLaunchOverheadApartFromTheKernels) {
  const std::string late = chrome_trace({.kernels = {{.name = "a"}}, .timeline = {{0, 2.5, 10}}});
  EXPECT_TRUE(mentions(late, R"({"cat":"overhead","dur":2.5,"name":"launch overhead")"));
  EXPECT_TRUE(mentions(late, R"("cat":"kernel","dur":7.5,"name":"a")"));
  EXPECT_FALSE(mentions(chrome_trace({.kernels = {{.name = "a"}}, .timeline = {{0, 0, 10}}}), "overhead"));
}

TEST(Report, KeepsNamesAsTextInHtml) {
  ModelFile model = *perceptron();
  model.onnx.graph.nodes[0].name = "<b>bold</b>";
  const Document document{.model = "/<i>.onnx"};
  const CompilationPtr compilation = compile_for(std::make_shared<const ModelFile>(model), document, host_cpu());
  const std::string html = html_report(*compilation, document, {.graph_svg = "<svg a=\"#\"/>"});
  EXPECT_TRUE(mentions(html, "&lt;b&gt;bold"));
  EXPECT_TRUE(mentions(html, "%3Csvg a=%22%23%22/%3E"));
  for (const char* markup : {"<b>", "<i>", "<svg"}) EXPECT_FALSE(mentions(html, markup));
}

}  // namespace
}  // namespace weft::report
