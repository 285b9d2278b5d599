// Recognising decoders, and generating with their plans in the simulator.

#include "decoder/decoder.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "compiler/candidates.h"
#include "compiler/points.h"
#include "decoder/models.h"
#include "graph/evaluate.h"
#include "measure/generation.h"
#include "onnx/writer.h"
#include "plan/sim_device.h"
#include "plan/weights.h"
#include "project/generate.h"
#include "project/project.h"
#include "runtime/generator.h"
#include "support/file.h"

namespace weft::decoder {
namespace {

using onnx::expect_error;
using Tokens = std::vector<int32_t>;

/// The simulator, as a device that a generator keeps a step ahead on.
class Distant : public runtime::Device {
 public:
  void check(const runtime::Plan& plan) const override { inner_->check(plan); }
  runtime::Function load(const runtime::EntryPoint& kernel, const runtime::Code& code) override {
    return inner_->load(kernel, code);
  }
  std::unique_ptr<runtime::Queue> make_queue() override { return inner_->make_queue(); }
  bool uses_host_memory() const override { return false; }

 private:
  std::shared_ptr<runtime::Device> inner_ = plan::open_sim();
};

class Decoders : public ::testing::Test {
 protected:
  void open(Form form, int64_t context, int64_t sequences, const std::string& target = "sim") {
    model = compiler::open_model(write_model(form, folder.path()));
    document.settings = {.target = target, .precision = precision, .context = context, .sequences = sequences};
    compilation = compile(import_model(model, document.settings), document, session.target_for(document).target);
  }

  plan::Build build() { return measure::build_entries(session, *compilation, document, {}); }

  std::shared_ptr<runtime::Executable> load() {
    const plan::Build built = build();
    std::vector<runtime::Code> code;
    code.reserve(built.sources.size());
    for (const codegen::Source& source : built.sources) code.push_back({source.text});
    auto loaded = std::make_shared<runtime::Executable>(std::make_shared<Distant>(), built.plan, code);
    plan::compute_weights(built, [&](int64_t offset, auto bytes) { loaded->write_weights(offset, bytes); });
    return loaded;
  }

  /// The file's own, from the reference evaluator and without a cache.
  graph::Array logits_for(const Tokens& tokens) const {
    const graph::Array ids = graph::Array::of(DType::i32, {std::ssize(tokens)}, {tokens.begin(), tokens.end()});
    const auto named = first_inputs(model->onnx, ids);
    std::vector<graph::Array> inputs;
    for (const onnx::Declaration& input : model->onnx.graph.inputs) inputs.push_back(named.at(input.name));
    return onnx::run(model->onnx, inputs).at(0);
  }

  int32_t best_after(const Tokens& tokens) const {
    const onnx::Reals logits = onnx::values_of(logits_for(tokens));
    const auto last = logits.end() - model_vocabulary;
    return static_cast<int32_t>(std::max_element(last, logits.end()) - last);
  }

  void check_step(runtime::Generator& generator, const Tokens& sequences) const {
    Tokens expected;
    for (const int32_t sequence : sequences) expected.push_back(best_after(generator.tokens(sequence)));
    std::vector<runtime::NextToken> results(sequences.size());
    generator.step(sequences, results);
    for (size_t i = 0; i < results.size(); ++i) EXPECT_EQ(results[i].token, expected[i]) << "row " << i;
  }

  void refuses(Form form, const compiler::Settings& settings, const std::string& words) {
    const compiler::ModelPtr file = compiler::open_model(write_model(form, folder.path()));
    expect_error(ErrorKind::invalid, {words}, [&] { import_model(file, settings); });
  }

  TemporaryFolder folder;
  passes::Precision precision = passes::Precision::model;
  tuner::Session session{{.reference = tuner::Reference::weft}};
  compiler::ModelPtr model;
  tuner::Document document;
  compiler::CompilationPtr compilation;
};

class EachForm : public Decoders, public ::testing::WithParamInterface<Form> {};

TEST_P(EachForm, GivesTheLogitsOfItsFileInARaggedBatch) {
  open(GetParam(), 24, 3);
  const measure::Verification check = measure::verify(session, *compilation, document, {}, 0, {});
  EXPECT_LT(check.error(), 1e-5);
  EXPECT_TRUE(check.passed());
}

INSTANTIATE_TEST_SUITE_P(Decoders, EachForm,
                         ::testing::Values(Form::group_query, Form::concatenated, Form::scattered, Form::merged,
                                           Form::long_rope));

TEST_F(Decoders, SequencesJoinLeaveAndRewindWhileAStepIsInFlight) {
  open(Form::concatenated, 12, 2);
  runtime::Generator generator(load());
  const auto step = [&](const Tokens& sequences) { check_step(generator, sequences); };
  const int32_t first = generator.open({});
  generator.append(first, Tokens{1099, 7, 300, 4, 4, 18, 1024});  // Two chunks.
  step({first});
  step({first});
  const int32_t second = generator.open({});
  generator.append(second, Tokens{9});
  step({first, second});
  step({first, second});
  step({second, first});
  generator.rewind(second, 2);
  generator.append(second, Tokens{500, 501});
  step({second, first});

  const int32_t expected = best_after(generator.tokens(second));
  std::vector<runtime::NextToken> results(2);
  try {
    generator.step(Tokens{first, second}, results);
    ADD_FAILURE() << "it went past its context";
  } catch (const runtime::Error& error) {
    EXPECT_STREQ(error.what(), "sequence 0 has filled the context of 12 tokens");
  }
  EXPECT_EQ(results[0].ending, runtime::Ending::failed);
  EXPECT_EQ(results[1].token, expected);
  generator.close(first);
  step({second});
}

TEST_F(Decoders, ASequenceThatCrossesTheRotarySwitchIsComputedAgain) {
  for (const Form form : {Form::long_rope, Form::long_places}) {
    open(form, 16, 2);
    EXPECT_EQ(compilation->import->decoder->generation.rotary_switch, 8);
    runtime::Generator generator(load());
    generator.append(generator.open({}), Tokens{1099, 7, 300, 4, 4});
    generator.append(generator.open({}), Tokens{9, 18});
    for (int i = 0; i < 9; ++i) check_step(generator, {0, 1});
    generator.rewind(0, 7);
    for (int i = 0; i < 3; ++i) check_step(generator, {0, 1});
  }
}

TEST_F(Decoders, APrefillInFloat16GivesEachPositionsLogits) {
  precision = passes::Precision::fp16;
  open(Form::group_query, 24, 3);
  runtime::Generator generator(load());
  Tokens tokens = {1099, 7, 300, 4, 4, 18, 1024, 3};
  generator.append(generator.open({}), tokens);
  tokens.pop_back();
  graph::Array logits(DType::f32, {1, std::ssize(tokens), model_vocabulary});
  EXPECT_EQ(generator.prefill(0, 100, reinterpret_cast<float*>(logits.mutable_bytes().data())), 7);
  EXPECT_LT(graph::relative_error(logits, logits_for(tokens)), 5e-3);
}

TEST_F(Decoders, ATiedTableIsStoredOnceAndLayersShareTheirKernels) {
  for (const std::string target : {"cpu", "sim"}) {
    open(Form::concatenated, 24, 2, target);
    const plan::Build built = build();
    const auto is_table = [](const plan::Weight& weight) {
      return plan::bytes_of(*weight.constant) >= int64_t{model_vocabulary} * 32 * 4;
    };
    EXPECT_EQ(std::ranges::count_if(built.weights, is_table), 1) << target;
    const auto attention = std::ranges::find_if(compilation->kernels, [](const compiler::ModelKernel& kernel) {
      return kernel.workload.anchor_op().as<graph::CachedAttention>() != nullptr;
    });
    ASSERT_NE(attention, compilation->kernels.end());
    EXPECT_EQ(attention->groups.size(), 2) << target;
  }
}

TEST_F(Decoders, EntriesWhoseWinnersPackOtherwiseStillShareTheirWeights) {
  precision = passes::Precision::fp16;
  open(Form::group_query, 24, 4);
  const plan::Build untuned = build();
  std::vector<compiler::CompilationPtr> entries = other_points(*compilation, document.settings, {}, {});
  entries.resize(2);  // The step of one sequence, and the prompt.
  entries.push_back(compilation);
  for (const compiler::CompilationPtr& entry : entries) {
    document.results = {};
    for (const compiler::ModelKernel& kernel : entry->kernels) {
      const auto other = std::ranges::find(kernel.candidates, "matmul_mma", &schedule::Candidate::schedule);
      if (other == kernel.candidates.end() || !other->rejection.empty()) continue;
      document.results.chosen[kernel.key] = compiler::schedule_of(*other);
    }
    ASSERT_FALSE(document.results.chosen.empty());
    EXPECT_EQ(build().weights.size(), untuned.weights.size()) << describe(*entry);
  }
  // One step alone does not force its packing on the others.
  EXPECT_EQ(build().plan.weight_bytes, untuned.plan.weight_bytes);
}

TEST_F(Decoders, TiedCodesAreStoredOnceToo) {
  for (const std::string target : {"cpu", "sim"}) {
    precision = target == "sim" ? passes::Precision::fp16 : passes::Precision::model;
    open(Form::quantised, 24, 1, target);
    const auto holds_codes = [](const plan::Weight& weight) {
      return plan::bytes_of(*weight.constant) >= int64_t{model_vocabulary} * 16;
    };
    EXPECT_EQ(std::ranges::count_if(build().weights, holds_codes), 1) << target;
  }
  EXPECT_LT(measure::verify(session, *compilation, document, {}, 0, {}).error(), 5e-3);
}

TEST_F(Decoders, CodesStayPackedBesideFloat32OnAGpu) {
  open(Form::quantised, 24, 2, "sim");
  const auto is_expanded = [](const plan::Weight& weight) {
    return plan::bytes_of(*weight.constant) >= int64_t{model_vocabulary} * 32;
  };
  EXPECT_EQ(std::ranges::count_if(build().weights, is_expanded), 0);
  runtime::Generator generator(load());
  generator.append(generator.open({}), Tokens{1099, 7, 300});
  generator.append(generator.open({}), Tokens{9});
  check_step(generator, {0, 1});
}

TEST_F(Decoders, WithoutAContextTheCacheStaysPorts) {
  model = compiler::open_model(write_model(Form::group_query, folder.path()));
  const auto one = onnx::Extent::fixed(1);
  const compiler::ImportPtr import = import_model(model, {.dimensions = {{"batch", one},
                                                                         {"tokens", one},
                                                                         {"past", one},
                                                                         {"total", onnx::Extent::fixed(2)},
                                                                         {"head_size", onnx::Extent::fixed(16)}}});
  EXPECT_TRUE(project::takes_cache(*model));
  EXPECT_EQ(import->decoder, nullptr);
  EXPECT_EQ(import->onnx.graph.inputs.at(2).name, "past_key_values.0.key");
  EXPECT_EQ(import->onnx.graph.outputs.size(), 5);
}

TEST_F(Decoders, ErrorsNameTheLimit) {
  refuses(Form::concatenated, {.context = 49}, "more than the 48 that the model has positions for");
  refuses(Form::group_query, {.context = 513}, "more than the 512 that the model has positions for");
  refuses(Form::group_query, {.context = 3}, "a context has 4 to");
  refuses(Form::group_query, {.context = 8, .sequences = 2000}, "1 to 1024 sequences");
  refuses(Form::group_query, {.sequences = 2}, "need --context");
  refuses(Form::group_query, {.context = 8, .entry = "encode"}, "it has step, prompt");
  const std::string merged = write_model(Form::merged, folder.path());
  remove_path(folder / "encoder_model.onnx");
  expect_error(ErrorKind::invalid, {"encoder_model.onnx", "is missing"},
               [&] { import_model(compiler::open_model(merged), {.context = 8}); });
  write_file(folder / "plain.onnx", onnx::GraphWriter().input("x", {"2"}).node("y = Relu(x)").output("y").model());
  expect_error(ErrorKind::unsupported, {"this model does not"},
               [&] { import_model(compiler::open_model(folder / "plain.onnx"), {.context = 8}); });
}

TEST_F(Decoders, TheConfigurationBesideAModelSetsItsSampling) {
  model = compiler::open_model(write_model(Form::group_query, folder.path()));
  const auto sampling = [&] { return import_model(model, {.context = 8})->decoder->generation.sampling; };
  EXPECT_EQ(sampling().temperature, 0);
  EXPECT_EQ(project::usual_context(*model), 2048);
  write_file(folder / "generation_config.json", R"({"do_sample": true, "top_p": 0.5, "eos_token_id": [3, 4]})");
  EXPECT_EQ(sampling().top_p, 0.5);
  EXPECT_EQ(sampling().top_k, 50);
  EXPECT_EQ(sampling().stop_tokens, (Tokens{3, 4}));
  write_file(folder / "genai_config.json",
             R"({"model": {"eos_token_id": 7, "context_length": 300}, "search": {"repetition_penalty": 1.5}})");
  EXPECT_EQ(sampling().repetition_penalty, 1.5);
  EXPECT_EQ(sampling().stop_tokens, Tokens{7});
  EXPECT_EQ(project::usual_context(*model), 300);
  write_file(folder / "genai_config.json", R"({"model": {"eos_token_id": "end"}})");
  expect_error(ErrorKind::invalid, {"cannot read", "genai_config.json"}, sampling);
}

}  // namespace
}  // namespace weft::decoder
