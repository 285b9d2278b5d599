// Files of models and of tensors, sound and broken.

#include <gtest/gtest.h>
#include <unistd.h>
#include <zip.h>

#include "onnx/limits.h"
#include "onnx/tensor_file.h"
#include "onnx/writer.h"
#include "support/file.h"

namespace weft::onnx {
namespace {

using namespace std::string_literals;

GraphWriter scaling() { return GraphWriter().input("x", {"2"}).node("y = Mul(x, gain)").output("y"); }

std::string gain(const std::string& fields) { return field(5, field(8, "gain") + field(1, 2) + field(2, 1) + fields); }

std::string external(const std::string& location) {
  const std::string place =
      field(13, field(1, "location") + field(2, location)) + field(13, field(1, "offset") + field(2, "1"));
  return scaling().append(gain(place + field(14, 1))).model();
}

/// The floats 2 and 3.
std::string two_floats() { return "\0\0\0\x40\0\0\x40\x40"s; }

void expect_broken(const std::string& bytes, const std::vector<std::string>& words, const std::string& folder = "") {
  expect_error(ErrorKind::invalid, words, [&] { import_model(parse_model(bytes, folder)); });
}

TEST(ModelFile, SaysWhatAWrongFileIs) {
  const std::string whole = scaling().weight("gain", floats({2}, {2, 3})).model();
  expect_broken("", {"empty"});
  expect_broken("version https://git-lfs.github.com/spec/v1\n", {"LFS"});
  expect_broken("\n<!DOCTYPE html>", {"HTML"});
  expect_broken("PK\x03\x04", {"PyTorch"});
  for (size_t size = 2; size < whole.size(); ++size) expect_broken(whole.substr(0, size), {"truncated"});
}

TEST(ModelFile, NamesWhatIsWrongInsideOne) {
  expect_broken(scaling().model(), {"`y`", "gain"});
  expect_broken(scaling().append(gain(field(9, "1234"))).model(), {"gain", "4", "8"});
  expect_broken(scaling().node("gain = Relu(y)").model(), {"cycle"});
  expect_broken(scaling().node("gain = Relu(x)").node("gain = Abs(x)").model(), {"gain", "second"});
  expect_broken(scaling().weight("gain", floats({3}, {1, 2, 3})).model(), {"`y` (Mul)", "[2]", "[3]"});
  expect_broken(scaling().list("gain", {1, 2}).model(), {"gain", "i64", "f32"});
  expect_broken(GraphWriter().input("x", {"1099511627776", "1099511627776"}).output("x").model(), {"too large"});
  const std::string again = GraphWriter().node("b = local.Again(a)").function("Again");
  expect_broken(scaling().node("gain = local.Again(x)").model() + again, {"Again", "itself"});
}

TEST(ModelFile, RefusesWhatLiesBeyondTheLimits) {
  std::string doubling = scaling().node("gain = local.F0(x)").model();
  for (int i = 0; i < 40; ++i) {
    const std::string next = fmt::format("local.F{}", i + 1);
    doubling += GraphWriter().node("c = " + next + "(a)").node("b = " + next + "(c)").function(fmt::format("F{}", i));
  }
  expect_error(ErrorKind::unsupported, {"1000000 nodes"}, [&] { parse_model(doubling); });
  GraphWriter nest = GraphWriter().output("x");
  for (int i = 0; i <= max_nesting; ++i) nest = GraphWriter().node("y = If(x)", nest.as("then_branch")).output("y");
  expect_error(ErrorKind::unsupported, {"nest"}, [&] { parse_model(nest.model()); });
}

TEST(ModelFile, ReadsTypedAndSparseWeightsAndUnsortedNodes) {
  const graph::Array x = floats({2}, {1, 10});
  EXPECT_EQ(values_of(run(scaling().append(gain(field(4, two_floats()))).model(), {x})[0]), (Reals{2, 30}));

  const std::string halves =
      field(5, field(8, "half") + field(1, 2) + field(2, 10) + field(5, 0x3C00) + field(5, 0xC000));
  const std::string late = scaling().node("gain = Cast(half)", attribute("to", 1)).append(halves).model();
  EXPECT_EQ(values_of(run(late, {x})[0]), (Reals{1, -20}));

  const std::string values = field(8, "gain") + field(1, 1) + field(2, 1) + field(9, two_floats().substr(4));
  // Indices of int64, int32, int16 and int8.
  for (const std::string& index : {field(2, 7) + field(7, 1), field(2, 6) + field(5, 1), field(2, 5) + field(5, 1),
                                   field(2, 3) + field(9, "\1")}) {
    const std::string sparse = field(15, field(1, values) + field(2, field(1, 1) + index) + field(3, 2));
    EXPECT_EQ(values_of(run(scaling().append(sparse).model(), {x})[0]), (Reals{0, 30}));
  }
}

TEST(ModelFile, MergesAGraphThatIsWrittenInParts) {
  const std::string bytes = scaling().model() + field(7, gain(field(9, two_floats())));
  EXPECT_EQ(values_of(run(bytes, {floats({2}, {1, 10})})[0]), (Reals{2, 30}));
}

TEST(ModelFile, FollowsTheLinksOfADownloadCache) {
  const TemporaryFolder cache;
  write_file(cache / "blobs/1", external("model.data"));
  write_file(cache / "blobs/2", "." + two_floats());
  make_folders(cache / "snapshots/é a");
  ASSERT_EQ(symlink("../../blobs/1", (cache / "snapshots/é a/model.onnx").c_str()), 0);
  ASSERT_EQ(symlink("../../blobs/2", (cache / "snapshots/é a/model.data").c_str()), 0);
  const Model model = open_model(cache / "snapshots/é a/model.onnx");
  EXPECT_EQ(values_of(run(model, {floats({2}, {1, 10})})[0]), (Reals{2, 30}));
  EXPECT_EQ(model.data_files.size(), 1);
}

TEST(ModelFile, ReadsWeightsOnlyFromItsOwnFolder) {
  const TemporaryFolder root;
  write_file(root / "outside.bin", "." + two_floats());
  write_file(root / "model/short.bin", two_floats());
  ASSERT_EQ(symlink("../outside.bin", (root / "model/link.bin").c_str()), 0);
  for (const std::string& location : {"../outside.bin"s, "sub/../../outside.bin"s, root / "outside.bin", "link.bin"s}) {
    expect_broken(external(location), {location, "outside the model's folder"}, root / "model");
  }
  write_file(root / "model/sub/w.bin", "." + two_floats());
  EXPECT_EQ(values_of(run(parse_model(external("sub/../sub/w.bin"), root / "model"), {floats({2}, {1, 10})})[0]),
            (Reals{2, 30}));
  expect_broken(external("gone.bin"), {"gone.bin", "missing"}, root / "model");
  expect_broken(external("short.bin"), {"short.bin", "truncated"}, root / "model");
}

TEST(ModelFile, FindsScopesInBothExportersForms) {
  const std::string path = ": Net/h.0: Block/h.0.mlp: Mlp/gelu: aten.gelu";
  const Model model = parse_model(scaling()
                                      .node("/layer1/conv/Abs = Abs(x)")
                                      .node("gain = Abs(x)", field(9, field(1, "namespace") + field(2, path)))
                                      .model());
  EXPECT_EQ(model.graph.nodes[0].scope, (std::vector<std::string>{"layer1", "conv"}));
  EXPECT_EQ(model.graph.nodes[1].scope, (std::vector<std::string>{"h.0", "mlp"}));
}

std::string npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\x01\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(TensorFile, RoundTripsEveryTypeInBothFormats) {
  const TemporaryFolder folder;
  for (const DTypeInfo& info : dtypes) {
    const std::string_view name = info.name;
    const DType type = parse_dtype(name).value_or(DType::index);
    if (type == DType::index || type == DType::e4m3) continue;
    for (const Integers& shape : {Integers{}, Integers{5}, Integers{2, 0}, Integers{2, 3}}) {
      const graph::Array values = graph::Array::random(type, shape, 1);
      for (const char* file : {"a.pb", "a.npy"}) {
        write_tensor(folder / file, {"a", values});
        const graph::Array read = read_tensor(folder / file).values;
        EXPECT_EQ(read.shape(), shape);
        EXPECT_EQ(values_of(read), values_of(values)) << name << file;
      }
    }
  }
}

TEST(TensorFile, ReadsColumnMajorBigEndianArraysFromAnArchive) {
  const TemporaryFolder folder;
  const std::string member =
      npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }", "\0\1\0\4\0\2\0\5\0\3\1\0"s);
  zip_t* archive = zip_open((folder / "a.npz").c_str(), ZIP_CREATE, nullptr);
  zip_file_add(archive, "ids:0.npy", zip_source_buffer(archive, member.data(), member.size(), 0), 0);
  ASSERT_EQ(zip_close(archive), 0);
  const NamedArray read = {list_archive(folder / "a.npz").at(0), read_archive(folder / "a.npz", 0)};
  EXPECT_EQ(read.name, "ids:0");
  EXPECT_EQ(read.values.shape(), (Integers{2, 3}));
  EXPECT_EQ(values_of(read.values), (Reals{1, 2, 3, 4, 5, 256}));
}

TEST(TensorFile, RefusesBrokenArrays) {
  const TemporaryFolder folder;
  const auto expect_refusal = [&](const std::string& bytes, const std::string& word) {
    write_file(folder / "a.npy", bytes);
    expect_error(ErrorKind::invalid, {"a.npy", word}, [&] { read_tensor(folder / "a.npy"); });
  };
  expect_refusal(npy("{'descr': '<f4', 'fortran_order': False, 'shape': (3,)}", two_floats()), "truncated");
  expect_refusal(npy("{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", ""), "|O");
  expect_refusal(npy("{'descr': '<f4', 'fortran_order': False}", ""), "shape");
  expect_error(ErrorKind::invalid, {".npz"}, [&] { list_archive(folder / "a.npy"); });
}

TEST(TensorFile, ConvertsWidthsWithANoteAndRefusesTheRest) {
  std::vector<std::string> notes;
  EXPECT_EQ(values_of(conform_input("ids", integers({1}, {-7}), DType::i32, notes)), Reals{-7});
  EXPECT_EQ(notes, std::vector{"The input `ids` was converted from i64 to i32."s});
  expect_error(ErrorKind::invalid, {"ids", "-7"},
               [&] { conform_input("ids", integers({1}, {-7}), DType::u64, notes); });
  expect_error(ErrorKind::invalid, {"ids", "i64", "f32"},
               [&] { conform_input("ids", floats({1}, {1}), DType::i64, notes); });
}

}  // namespace
}  // namespace weft::onnx
