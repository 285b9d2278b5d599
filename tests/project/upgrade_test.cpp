#include "compiler/earlier_kernels.h"
#include "project/models.h"

namespace weft::project {
namespace {

// The first release copied the parts of this model's concatenation in a kernel. Now two convolutions write into it,
// which changes their keys.
TEST(Upgrade, CarriesPinsAndChosenSchedulesToKernelsWithNewKeys) {
  Document document = open_document("tests/project/version_1_rejoined.weftproj");
  const CompilationPtr compilation = compile_for(open_model(document.model), document, typical_gpu("sm_90"));
  EXPECT_TRUE(compilation->stale_decisions.empty());
  EXPECT_TRUE(compiler::carry_pins(*compilation, document.decisions));
  Session session;
  document.results = session.recall(*compilation, document);

  const Choice pinned = choice_of(*compilation, document, *find_kernel(*compilation, "conv"));
  EXPECT_EQ(pinned.basis, Basis::pinned);
  EXPECT_EQ(to_string(pinned.schedule), "rule_based lanes=1 threads=128");
  const Choice chosen = choice_of(*compilation, document, *find_kernel(*compilation, "conv.2"));
  EXPECT_EQ(chosen.basis, Basis::tuned);
  EXPECT_EQ(to_string(chosen.schedule), "rule_based lanes=2 threads=128");

  const std::vector<std::string> warnings = session.take_warnings();
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_TRUE(mentions(warnings[0], "chose for concat no longer applies"));
  EXPECT_FALSE(compiler::carry_pins(*compilation, document.decisions));
}

}  // namespace
}  // namespace weft::project
