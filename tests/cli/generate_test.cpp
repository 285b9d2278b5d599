// Language models, through the program and through what it exports. The tests share their kernels.

#include <fmt/format.h>

#include "decoder/models.h"
#include "weft.h"

namespace weft::cli {
namespace {

class Generate : public Weft {
 protected:
  Command command(Command words) const {
    words.insert(words.begin() + 1,
                 {model, "--target", "cpu", "--threads", "1", "--context", "512", "--sequences", "3"});
    return words;
  }

  /// Its words are "w0", "w1" and so on.
  void write_tokenizer() const {
    nlohmann::json words;
    for (int id = 0; id < decoder::model_vocabulary; ++id) words[fmt::format("w{}", id)] = id;
    const nlohmann::json tokenizer = {{"version", "1.0"},
                                      {"added_tokens", nlohmann::json::array()},
                                      {"pre_tokenizer", {{"type", "Whitespace"}}},
                                      {"model", {{"type", "WordLevel"}, {"vocab", words}, {"unk_token", "w0"}}}};
    write_file(folder / "tokenizer.json", tokenizer.dump());
  }

  std::string model = decoder::write_model(decoder::Form::group_query, folder.path());
};

TEST_F(Generate, PythonCAndTheCommandGiveTheSameTokens) {
  const std::string python = python_with("onnxruntime, tokenizers");
  if (python.empty()) GTEST_SKIP() << "this needs onnxruntime and tokenizers";
  EXPECT_LT(json(command({"export", "-o", "out", "--name", "net", "--python", python})).at("check").at("error"), 1e-5);
  const ProcessResult tests = run_process({python, "tests/decoder/library_test.py", folder / "out/libnet.so", model});
  EXPECT_TRUE(tests.status.ok()) << tests.errors;

  const ProcessOptions there = {.folder = folder / "out"};
  const ProcessResult built = run_process(
      {"cc", "-std=c99", "-Wall", "-Werror", "example.c", "-L.", "-lnet", "-Wl,-rpath,$ORIGIN"}, {}, 0, there);
  ASSERT_TRUE(built.status.ok()) << built.errors;
  const std::string from_c = run_process({folder / "out/a.out", "1099", "0", "17"}).output;

  Command generate = command({"generate", "--python", python, "--max-new-tokens", "32", "--prompt", "w1099 w0 w17"});
  EXPECT_TRUE(refuses(generate, 2, "there is no tokenizer.json beside"));
  write_tokenizer();
  const nlohmann::json result = json(generate);
  const std::vector<int> tokens = result.at("tokens");
  EXPECT_EQ(tokens.size(), 32);
  EXPECT_EQ(fmt::format("{}\n", fmt::join(tokens, " ")), from_c);
  EXPECT_EQ(result.at("ending"), "max_new_tokens");
  const ProcessResult printed = weft(generate);
  EXPECT_EQ(printed.output, fmt::format(" w{}\n", fmt::join(tokens, " w")));
  EXPECT_NE(printed.errors.find("A prompt of 3 tokens, and the first new one after"), std::string::npos);

  for (int words = 3; words < 510; ++words) generate.back() += " w1";
  EXPECT_EQ(json(generate).at("ending"), "context");
  generate.back() += " w1 w1 w1";
  EXPECT_TRUE(refuses(generate, 2, "the prompt has 513 tokens, and the context is 512"));
}

TEST_F(Generate, ALookAtADecoderKnowsItsContext) {
  EXPECT_TRUE(json(command({"diff", "--against", model})).at("differences").empty());
  EXPECT_NE(weft(command({"export", "-o", "out", "--dry-run"})).output.find("3 sequences of 512 tokens"),
            std::string::npos);
  const nlohmann::json memory = json(command({"explain", "--memory"}));
  EXPECT_GT(memory.at("state_bytes"), memory.at("port_bytes"));
  const nlohmann::json fused = json(command({"inspect", "--tensor", "o0"}));
  EXPECT_EQ(fused.at("origin"), "from the unoptimised graph on the CPU, on random inputs");
  EXPECT_NEAR(fused.at("max"), json(command({"inspect", "--tensor", "o0", "--split", "o0"})).at("max"), 1e-5);
}

TEST_F(Generate, BenchTimesStepsOverBatchAndContext) {
  const nlohmann::json steps = json(command({"bench", "--save", "net.weftproj"})).at("steps");
  ASSERT_EQ(steps.size(), 8);
  EXPECT_EQ(steps[0].at("context"), 32);
  EXPECT_EQ(steps[7].at("batch"), 3);
  EXPECT_EQ(steps[7].at("context"), 512);
  EXPECT_GT(steps[0].at("us"), 0);
  EXPECT_GT(steps[7].at("floor_us"), steps[0].at("floor_us"));
  EXPECT_NE(weft({"explain", "net.weftproj"}).output.find("step with a context of 512, tokens=1..3"),
            std::string::npos);
}

}  // namespace
}  // namespace weft::cli
