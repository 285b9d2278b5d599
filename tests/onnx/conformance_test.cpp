// ONNX's own cases, from Debian's libonnx-testdata: as they are, over ranges of shapes, and damaged.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "onnx/agreement.h"
#include "onnx/tensor_file.h"
#include "onnx/writer.h"
#include "support/file.h"

namespace weft::onnx {
namespace {

constexpr const char* root = "/usr/share/libonnx-testdata/data";

/// ONNX 1.12 stores bf16 data as u16, and expects NumPy's random numbers. The others contradict ONNX Runtime, which
/// Weft follows there.
bool is_disputed(const std::string& name) {
  return name.find("BFLOAT16") != std::string::npos || name.starts_with("test_bernoulli") ||
         name == "test_maxunpool_export_with_output_shape" ||
         (name.starts_with("test_resize_downsample_scales") && name.ends_with("_align_corners"));
}

std::vector<graph::Array> read_all(const std::string& folder, const char* stem, size_t count) {
  std::vector<graph::Array> arrays;
  for (size_t i = 0; i < count; ++i)
    arrays.push_back(read_tensor(fmt::format("{}/test_data_set_0/{}_{}.pb", folder, stem, i)).values);
  return arrays;
}

/// Gives each fixed extent of the larger inputs a range. Equal extents share a symbol.
ImportOptions loosen(Model& model, const std::vector<graph::Array>& inputs) {
  ImportOptions options;
  for (size_t i = 0; i < inputs.size(); ++i) {
    auto& shape = model.graph.inputs[i].shape;
    if (!shape || inputs[i].size() <= 8) continue;
    for (Dimension& dimension : *shape) {
      const int64_t size = dimension.size.value_or(0);
      if (size < 2) continue;
      dimension = {std::nullopt, fmt::format("n{}", size)};
      options.dimensions[dimension.name] = {1, size + 3};
    }
  }
  return options;
}

/// Whether the case passed, and was not refused.
bool check_case(const std::string& folder, bool over_ranges) {
  SCOPED_TRACE(folder);
  try {
    Model model = open_model(folder + "/model.onnx");
    const auto foreign = [](const Declaration& input) { return !input.type; };
    if (std::ranges::any_of(model.graph.inputs, foreign)) require_supported(import_model(model));
    const std::vector<graph::Array> inputs = read_all(folder, "input", model.graph.inputs.size());
    const ImportOptions options = over_ranges ? loosen(model, inputs) : ImportOptions();
    const std::vector<graph::Array> outputs = run(model, inputs, options);
    const std::vector<graph::Array> expected = read_all(folder, "output", outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) EXPECT_EQ(disagreement(outputs[i], expected[i]), "") << "output " << i;
    return true;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::unsupported) << error.what();
    return false;
  }
}

class Conformance : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* suite : {"node", "simple"}) {
      for (const std::string& name : list_folder(join_path(root, suite))) {
        if (!is_disputed(name)) folders.push_back(fmt::format("{}/{}/{}", root, suite, name));
      }
    }
    if (folders.empty()) GTEST_SKIP() << "The package libonnx-testdata is not installed.";
  }

  int64_t passes(bool over_ranges) const {
    return std::ranges::count_if(folders, [&](const std::string& folder) { return check_case(folder, over_ranges); });
  }

  std::vector<std::string> folders;
};

TEST_F(Conformance, EachCasePassesOrIsRefused) { EXPECT_GE(passes(false), 841); }

TEST_F(Conformance, EachCasePassesOrIsRefusedOverRanges) { EXPECT_GE(passes(true), 836); }

/// Mostly small changes to single bytes, which leave the file readable and alter a type, an extent or an attribute.
std::string damaged(std::string bytes, std::mt19937_64& random) {
  for (uint64_t changes = 1 + random() % 2; changes > 0; --changes) {
    char& byte = bytes[random() % bytes.size()];
    byte = static_cast<char>(std::array<uint64_t, 4>{random(), random() % 8, byte + 1ULL, byte - 1ULL}[random() % 4]);
  }
  return bytes;
}

TEST_F(Conformance, ADamagedModelIsRefusedOrGivesASoundGraph) {
  const std::string rounds = environment_variable("WEFT_MUTATIONS");
  std::mt19937_64 random(1);
  int64_t imported = 0;
  for (const std::string& folder : folders) {
    const std::string sound = read_file(folder + "/model.onnx");
    ImportOptions options;
    const Model model = parse_model(sound);
    if (std::ranges::any_of(model.graph.inputs, [](const Declaration& input) { return !input.type; })) continue;
    const std::vector<graph::Array> inputs = read_all(folder, "input", model.graph.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].size() <= 8) options.data[model.graph.inputs[i].name] = inputs[i];
    }
    for (int round = rounds.empty() ? 30 : std::stoi(rounds); round > 0; --round) {
      try {
        graph::verify(import_model(parse_model(damaged(sound, random)), options).graph);
        ++imported;
      } catch (const Error& error) {
        EXPECT_NE(error.kind(), ErrorKind::internal) << folder << ": " << error.what();
      }
    }
  }
  EXPECT_GT(imported, 1000);
}

}  // namespace
}  // namespace weft::onnx
