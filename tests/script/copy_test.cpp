#include "script/copy.h"

#include "scripts.h"

namespace weft::script {
namespace {

TEST(Copy, HasOneKernelAndTheFilesThatLeadToTheChosenOne) {
  Registry registry;
  registry.add("sizes.weft", "let warp = 32\n");
  registry.add("body.weft", "import \"sizes.weft\"\nfn body() { launch grid(1) block(warp) }\n");
  const std::string parameters = "(x: in T[R, C], y: out f32[R, C]) for softmax on cuda { body() }\n";
  registry.add("two.weft",
               "import \"body.weft\"\n\n# One.\nkernel one" + parameters + "\n# Two.\nkernel two" + parameters);
  const Template two = *registry.find("two");
  EXPECT_EQ(files_of(two), (std::vector<std::string>{"two.weft", "body.weft", "sizes.weft"}));
  const Copy copy = copy_of(registry, two, "body.weft");
  EXPECT_EQ(copy.source,
            "# A copy of two, which competes with it.\nimport \"sizes.weft\"\n\n"
            "fn body() { launch grid(1) block(warp) }\n\n# Two.\nkernel my_two" +
                parameters);
  registry.add("mine.weft", copy.source);
  EXPECT_EQ(copy_of(registry, two, "two.weft").kernel, "my_two_2");
}

TEST(Copy, OfEachFileOfEachBuiltInTemplateLoadsBesideIt) {
  const Registry& built_in = Registry::built_in();
  for (const Template& kernel : built_in.templates()) {
    for (const std::string& file : files_of(kernel)) {
      Registry registry = built_in;
      const Copy copy = copy_of(registry, kernel, file);
      registry.add("copy.weft", copy.source);
      EXPECT_EQ(registry.templates().size(), built_in.templates().size() + 1) << kernel.name << " from " << file;
      EXPECT_EQ(registry.find(copy.kernel)->form, kernel.form);
    }
  }
}

}  // namespace
}  // namespace weft::script
