#include <unistd.h>

#include "models.h"
#include "support/file.h"
#include "support/process.h"

namespace weft::project {
namespace {

constexpr const char* version_1 = "tests/project/version_1.weftproj";
constexpr const char* version_2 = "tests/project/version_2.weftproj";

std::string refusal_of_text(const std::string& text) {
  const TemporaryFolder folder;
  write_file(folder / "p.weftproj", text);
  return refusal([&] { open_document(folder / "p.weftproj"); });
}

TEST(Document, ReadsEveryFieldOfVersion1) {
  const Document document = open_document(version_1);
  EXPECT_EQ(document.model, canonical_path("tests/models/tiny model.onnx"));
  EXPECT_EQ(document.settings.precision, passes::Precision::fp16);
  EXPECT_EQ(document.settings.dimensions.at("batch"), (onnx::Extent{1, 32, 8}));
  EXPECT_EQ(document.settings.bindings.at("axes"), canonical_path("tests/project/axes.npy"));
  EXPECT_EQ(document.decisions.pins.at("00112233aabbccdd").schedule,
            (Schedule{"matmul_wgmma", {{"rows", 64}, {"columns", 128}}}));
  EXPECT_EQ(document.results.device->backend, Backend::cuda);
  EXPECT_EQ(document.results.kernels.at("00112233aabbccdd")->trials[0].time, (Timing{4.25, 4, 4.5}));
  EXPECT_EQ(document.results.runs.at(0).kernels.at(0).nodes, (std::vector<std::string>{"first", "bias"}));
  EXPECT_EQ(to_text(document, "tests/project"), read_file(version_1));
}

TEST(Document, ReadsEveryFieldOfVersion2) {
  const Document document = open_document(version_2);
  EXPECT_TRUE(document.unknown_keys.empty());
  EXPECT_EQ(document.settings.start, std::vector<std::string>{"x"});
  EXPECT_EQ(document.settings.context, 2048);
  EXPECT_EQ(document.settings.sequences, 4);
  EXPECT_EQ(document.settings.entry, "prompt");
  EXPECT_EQ(document.settings.quantisation->layers.at("hidden").smoothing.at(4), 0.5F);
  EXPECT_FALSE(document.decisions.choices.at("merge_siblings").at("left"));
  EXPECT_TRUE(document.results.choices.at("avx2, batch=1").at(0).kept);
  EXPECT_EQ(to_text(document, "tests/project"), read_file(version_2));
}

TEST(Document, TakesVersion2ForEachKeyThatVersion1Lacks) {
  const Document later = open_document(version_2);
  const std::vector<std::function<void(Document&)>> additions = {
      [&](Document& to) { to.settings.start = later.settings.start; },
      [&](Document& to) { to.settings.context = later.settings.context; },
      [&](Document& to) { to.settings.entry = later.settings.entry; },
      [&](Document& to) { to.settings.quantisation = later.settings.quantisation; },
      [&](Document& to) { to.decisions.choices = later.decisions.choices; },
      [&](Document& to) { to.results.choices = later.results.choices; }};
  for (const auto& add : additions) {
    Document document = open_document(version_1);
    add(document);
    EXPECT_TRUE(mentions(to_text(document, "tests/project"), R"("version": 2,)"));
  }
}

TEST(Document, MovesWithItsModel) {
  const TemporaryFolder folder;
  Document document = open_document(folder / "a/models/m.onnx");
  document.decisions.split = {"name with \"quotes\",\n and é"};
  save_document(document, folder / "a/p.weftproj");
  ASSERT_EQ(rename((folder / "a").c_str(), (folder / "b").c_str()), 0);

  const Document moved = open_document(folder / "b/p.weftproj");
  EXPECT_EQ(moved.model, canonical_path(folder / "b/models/m.onnx"));
  EXPECT_EQ(moved.decisions, document.decisions);
}

TEST(Document, KeepsALinkToItsModel) {
  const TemporaryFolder folder;
  write_file(folder / "blobs/1234", "");
  ASSERT_EQ(symlink("blobs/1234", (folder / "model.onnx").c_str()), 0);
  EXPECT_TRUE(mentions(to_text(open_document(folder / "model.onnx"), folder.path()), R"("model": "model.onnx")"));
}

TEST(Document, RefusesWhatItCannotReadAndSaysWhy) {
  const std::string head = R"({"format": "weft-project", "version": 1, "model": "m.onnx", )";
  EXPECT_TRUE(mentions(refusal_of_text(R"({"format": "weft-project", "version": 7})"), "version 7"));
  EXPECT_TRUE(mentions(refusal_of_text("{\n  nonsense"), "line 2"));
  EXPECT_TRUE(mentions(refusal_of_text("[1]"), "format"));
  EXPECT_TRUE(mentions(refusal_of_text(std::string(100000, '[')), "nested"));
  EXPECT_TRUE(mentions(refusal_of_text(head + R"("settings": {"threads": "two"}})"), "settings: threads"));
  EXPECT_TRUE(mentions(refusal_of_text(head + R"("settings": {"threads": 1e30}})"), "settings: threads"));
  EXPECT_TRUE(mentions(refusal_of_text(head + R"("chosen": {"k": "a b"}})"), "NAME=NUMBER"));
}

TEST(Settings, ParsesSizesAndShapes) {
  EXPECT_EQ(parse_extent("8"), onnx::Extent::fixed(8));
  EXPECT_EQ(to_string(parse_extent("1..32@8")), "1..32@8");
  for (const char* bad : {"", "-1", "8x", "4..2", "1..4@9", "1..", "99999999999999999999"}) {
    EXPECT_TRUE(mentions(refusal([&] { parse_extent(bad); }), bad));
  }
  const auto shapes = parse_shapes("'a,b':2x3,input:0:1..4x5,s:scalar");
  EXPECT_EQ(shapes.at("a,b"), (std::vector{onnx::Extent::fixed(2), onnx::Extent::fixed(3)}));
  EXPECT_EQ(shapes.at("input:0")[0], (onnx::Extent{1, 4}));
  EXPECT_TRUE(shapes.at("s").empty());
}

TEST(Settings, TheEquivalentCommandKeepsNamesAsText) {
  Document document{.model = "/my models/m.onnx"};
  document.settings.precision = passes::Precision::bf16;
  document.decisions.split = {"$(x); 'y'", "-z"};
  EXPECT_EQ(split_command(command_line(document, "export", {"-o", "out"})),
            (Command{"weft", "export", "/my models/m.onnx", "--precision", "bf16", "--split", "$(x); 'y'", "--split=-z",
                     "-o", "out"}));
}

}  // namespace
}  // namespace weft::project
