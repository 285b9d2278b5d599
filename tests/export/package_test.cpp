#include <algorithm>
#include <cstring>

#include "export/exports.h"
#include "graph/evaluate.h"
#include "plan/graphs.h"
#include "runtime/weights_file.h"

namespace weft::exporting {
namespace {

using graph::Array;
using testing_runtime::refusal;
using namespace testing_export;

std::map<std::string, std::string> contents(const std::string& folder) {
  std::map<std::string, std::string> files;
  for (const std::string& name : list_folder(folder)) {
    files[name] = is_folder(join_path(folder, name)) ? "folder" : read_file(join_path(folder, name));
  }
  return files;
}

Array one_row() { return Array::of(DType::f32, {1, 4}, {1, 1, 1, 1}); }

TEST(Export, ACompiledGraphIsRightAcrossItsRange) {
  const auto at = [](int64_t typical) { return testing_plan::perceptron(ir::symbol("rows", {1, 100}, typical), 2); };
  const auto build_at = [&](int64_t typical) {
    return testing_plan::build_default(at(typical), host_cpu(), script::Registry::built_in());
  };
  const TemporaryFolder folder;
  export_to(folder.path(), "net", plan::merge({build_at(1), build_at(64)}));
  for (const int64_t rows : {1, 3, 47, 100}) {
    const Array x = Array::random(DType::f32, {rows, 16}, rows);
    EXPECT_LT(graph::relative_error(run_export(folder.path(), "net", x).at(0), graph::evaluate(at(1), {x}).at(0)),
              1e-5);
  }
  EXPECT_EQ(refusal([&] {
              run_export(folder.path(), "net", Array(DType::f32, {101, 16}));
            }),
            "3: input 'x' has shape [101, 16], so 'rows' is 101, outside its range 1..100");
}

/// Rows of a table of 2 MB, times a weight. With `tied`, the sum of all its rows is added.
graph::Graph embedding(bool tied) {
  graph::Graph graph;
  graph::Builder builder(graph);
  constexpr int64_t words = 32768;
  const graph::TensorId ids = builder.input("ids", DType::i64, {3});
  const graph::TensorId table = builder.constant(Array::random(DType::f32, {words, 16}, 1));
  const auto row = [](const std::vector<graph::Source>& inputs, const ir::Indices& axes) {
    return inputs[0]({ir::maximum(0, ir::minimum(ir::cast(DType::index, inputs[1]({axes[0]})), words - 1)), axes[1]});
  };
  const graph::TensorId rows = builder.compute("gather", DType::f32, {3, 16}, {table, ids}, row);
  const graph::TensorId x = builder.matmul(rows, builder.constant(Array::random(DType::f32, {16, 16}, 2)));
  builder.output("y", tied ? builder.binary(ir::Op::add, x, builder.reduce(ir::Op::add, table, {0}, false)) : x);
  return graph;
}

TEST(Export, ALookupTableIsMappedFromItsFileAndStillChecked) {
  const auto looked_up = [](const plan::Build& build) {
    return std::ranges::count(build.weights, true, &plan::Weight::looked_up);
  };
  EXPECT_EQ(looked_up(testing_plan::build_default(embedding(true), host_cpu())), 0);
  const plan::Build build = testing_plan::build_default(embedding(false), host_cpu());
  EXPECT_EQ(looked_up(build), 1);

  const TemporaryFolder folder;
  export_to(folder.path(), "net", build);
  const Array ids = Array::of(DType::i64, {3}, {0, 20001, 32767});
  EXPECT_LT(graph::relative_error(run_export(folder.path(), "net", ids).at(0),
                                  graph::evaluate(embedding(false), {ids}).at(0)),
            1e-6);

  const std::string path = folder / "net.weights";
  std::string bytes = read_file(path);
  uint64_t checksum = 0;
  std::memcpy(&checksum, &bytes[bytes.size() - sizeof checksum], sizeof checksum);
  const auto is_mapped = [&] { return read_file("/proc/self/maps").find(path) != std::string::npos; };
  {
    const std::vector<runtime::Code> never_run(build.plan.kernels.size(), {.entry = &checksum});
    runtime::Executable model(runtime::open_cpu(1), build.plan, never_run);
    runtime::read_weights(model, path, checksum);
    EXPECT_TRUE(is_mapped());
  }
  EXPECT_FALSE(is_mapped());

  bytes[bytes.size() / 2] ^= 1;
  write_file(path, bytes);
  EXPECT_EQ(refusal([&] { run_export(folder.path(), "net", ids); }),
            "5: the weights file " + path + " is damaged: its checksum does not match");
}

TEST(Export, RemovesWhatAKilledOneLeftAndSparesOneAtWork) {
  const TemporaryFolder folder;
  write_file(folder / ".weft-export-killed/net.weights", "half");
  write_file(folder / "weft-models/mine.onnx", "the user's");
  Package working(folder.path(), "first");
  working.write_sources(sample_build());
  EXPECT_FALSE(exists(folder / ".weft-export-killed"));
  const Package next(folder.path(), "second");
  EXPECT_TRUE(exists(working.weights_path()));
  EXPECT_TRUE(exists(folder / "weft-models/mine.onnx"));
}

TEST(Export, TwiceGivesIdenticalFiles) {
  const TemporaryFolder folder;
  std::vector<std::string> files = export_to(folder / "a", "net", sample_build());
  export_to(folder / "deeper/b c", "net", sample_build());
  std::ranges::sort(files);
  EXPECT_EQ(files, (Command{"example.c", "libnet.so", "net.h", "net.json", "net.pc", "net.py", "net.weights",
                            "netConfig.cmake"}));
  EXPECT_EQ(list_folder(folder / "a"), files);
  EXPECT_TRUE(contents(folder / "a") == contents(folder / "deeper/b c"));
}

TEST(Export, TheManifestRecordsTheModelItsOptionsAndItsError) {
  const TemporaryFolder folder;
  export_to(folder.path(), "net", sample_build(), {}, {"abc123", {{"precision", "fp16"}}, 0.25, "the data", "def456"});
  const std::string text = read_file(folder / "net.json");
  for (const char* line : {R"("model_hash": "abc123")", R"("data_hash": "def456")", R"("precision": "fp16")",
                           R"("relative_error": 0.25)", R"("reference": "the data")", R"("max": 64)"}) {
    EXPECT_NE(text.find(line), std::string::npos) << line << " is not in " << text;
  }
}

TEST(Export, OneThatFailsOrIsCancelledLeavesThePreviousWhole) {
  const TemporaryFolder folder;
  export_to(folder.path(), "net", sample_build());
  write_file(folder / "notes.txt", "mine");
  // The last file cannot be replaced, so all that were must come back.
  remove_path(folder / "net.pc");
  make_folders(folder / "net.pc");
  const auto before = contents(folder.path());
  const plan::Build other = sample_build("cpu", 100);

  const auto cancel = [](double) { fail(ErrorKind::cancelled, "cancelled"); };
  EXPECT_THROW(Package(folder.path(), "net").write_sources(other, cancel), Error);
  EXPECT_THROW(Package(folder / "new/place", "net").write_sources(other, cancel), Error);
  EXPECT_THROW(link_library(Package(folder.path(), "net").write_sources(other), {""}, {.compiler = "false"}), Error);
  EXPECT_THROW(export_to(folder.path(), "net", other), Error);
  EXPECT_TRUE(contents(folder.path()) == before);
  EXPECT_EQ(run_export(folder.path(), "net", one_row()).at(0).real_at(1), 4);

  remove_path(folder / "net.pc");
  export_to(folder.path(), "net", other);
  EXPECT_EQ(run_export(folder.path(), "net", one_row()).at(0).real_at(1), 104);
  EXPECT_EQ(read_file(folder / "notes.txt"), "mine");
  EXPECT_THROW(Package(folder / "notes.txt/inside", "net"), Error);
}

TEST(Export, RefusesWeightsThatAreMissingDamagedOrForeign) {
  const TemporaryFolder folder;
  export_to(folder.path(), "net", sample_build());
  const std::string path = folder / "net.weights";
  const std::string whole = read_file(path);
  const auto with = [&](const std::string& bytes) {
    write_file(path, bytes);
    return refusal([&] { run_export(folder.path(), "net", one_row()); });
  };
  const auto changed = [&](size_t position) { return std::string(whole).replace(position, 1, "\x04"); };
  const std::string damaged = "5: the weights file " + path;
  EXPECT_EQ(with(""), damaged + " is cut short");
  EXPECT_EQ(with(whole.substr(0, whole.size() - 1)), damaged + " is cut short");
  EXPECT_EQ(with(whole + "x"), damaged + " is damaged: its checksum does not match");
  EXPECT_EQ(with(changed(500)), damaged + " is damaged: its checksum does not match");
  EXPECT_EQ(with(changed(0)), damaged + " does not hold Weft's weights");
  EXPECT_EQ(with(changed(8)), damaged + " has version 4, and this library reads up to 3");
  EXPECT_EQ(with(changed(24)), damaged + " is damaged: its lookup tables do not lie among its weights");
  Package other(folder / "other", "net");
  other.write_sources(sample_build("cpu", 1));
  EXPECT_EQ(with(read_file(other.weights_path())), damaged + " belongs to another export");
  EXPECT_EQ(with(whole), "accepted");
  remove_path(path);
  EXPECT_EQ(refusal([&] { run_export(folder.path(), "net", one_row()); }),
            "4: cannot read the weights file " + path + ": No such file or directory");
}

TEST(LibraryName, IsAlwaysOneThatCAndPythonTake) {
  const std::map<std::string, std::string> names = {
      {"bert_base", "bert_base"}, {"resnet-50.v2", "resnet_50_v2"}, {"3d unet", "model_3d_unet"},
      {"class", "class_model"},   {"numpy", "numpy_model"},         {"__x", "x"},
      {"模型", "model"},          {"a\";$(b)", "a____b_"},          {std::string(300, 'a'), std::string(100, 'a')}};
  for (const auto& [text, name] : names) {
    EXPECT_EQ(library_name(text), name);
    EXPECT_EQ(library_name(name), name);
  }
  const TemporaryFolder folder;
  EXPECT_THROW(Package(folder.path(), "../up"), Error);
  EXPECT_EQ(list_folder(folder.path()), Command{});
}

}  // namespace
}  // namespace weft::exporting
