#include <algorithm>
#include <sstream>

#include "export/exports.h"
#include "plan/graphs.h"

// Programs of a user's, built against exports with nothing of Weft's.

namespace weft::exporting {
namespace {

using namespace testing_export;

/// A Python with NumPy and `module`, or "". The first in PATH may be pyenv's, without the system's packages.
std::string python_with(const std::string& module) {
  const std::string code = "import numpy, " + module + "; numpy.from_dlpack";
  for (const char* python : {"python3", "/usr/bin/python3"}) {
    if (!find_program(python).empty() && run_process({python, "-c", code}).status.ok()) return python;
  }
  return "";
}

class Consumer : public testing::Test {
 protected:
  static std::string source(std::string_view name) { return canonical_path(join_path("tests/export/consumer", name)); }

  /// As its own comment says, and with every warning.
  void build_example() const {
    output_of(
        split_command("cc -std=c99 -Wall -Wextra -Wpedantic -Werror example.c -L. -lnet -Wl,-rpath,$ORIGIN -o example"),
        inside);
  }

  void run_service(const std::string& sanitizer) const {
    write_file(folder / "empty.c", "int main(void) { return 0; }");
    if (!run_process({"cc", sanitizer, "empty.c", "-o", "empty"}, {}, 0, inside).status.ok() ||
        !run_process({folder / "empty"}).status.ok()) {
      GTEST_SKIP() << "this machine cannot build or run a program with " << sanitizer;
    }
    export_to(folder.path(), "net", sample_build(), {sanitizer, "-O0"});
    output_of({"cc", sanitizer, "-O1", "-pthread", source("service.c"), "-I.", "-L.", "-lnet", "-Wl,-rpath,$ORIGIN",
               "-o", "service"},
              inside);
    const ProcessResult result = run_process({folder / "service"}, {}, 0, inside);
    EXPECT_TRUE(result.status.ok());
    EXPECT_EQ(result.output + result.errors, "");
  }

  void run_python(const std::string& suite, std::vector<std::string> environment = {},
                  const std::string& python = python_with("ctypes")) const {
    if (python.empty()) GTEST_SKIP() << "this needs Python with NumPy 1.23 or later";
    environment.push_back("PYTHONPATH=" + folder.path());
    output_of({python, source("bindings.py"), suite}, {.environment = environment});
  }

  const TemporaryFolder folder;
  const ProcessOptions inside{.folder = folder.path()};
};

TEST_F(Consumer, TheExampleBuildsWithCcAndRunsFromAnywhere) {
  export_to(folder.path(), "net", sample_build());
  build_example();
  EXPECT_EQ(output_of({folder / "example"}, {.folder = "/"}), "y [8, 4] 0 1 2 3 ...\n");
}

TEST_F(Consumer, PkgConfigGivesTheFlagsForCpp) {
  if (find_program("pkg-config").empty()) GTEST_SKIP() << "pkg-config is not installed";
  export_to(folder.path(), "net", sample_build());
  const std::string flags =
      output_of({"pkg-config", "--cflags", "--libs", "net"}, {.environment = {"PKG_CONFIG_PATH=" + folder.path()}});
  output_of(split_command("c++ -Wall -Werror -x c++ example.c -o example " + flags), inside);
  EXPECT_EQ(output_of({folder / "example"}), "y [8, 4] 0 1 2 3 ...\n");
}

TEST_F(Consumer, TheLibraryNeedsOnlyTheSystemAndShowsOnlyItsOwnNames) {
  export_to(folder.path(), "net", sample_build("cuda"));
  const Command system = {"linux-vdso", "libstdc++", "libm", "libgcc_s", "libc", "libdl", "libpthread"};
  std::istringstream needed(output_of({"ldd", folder / "libnet.so"}));
  for (std::string library, rest; needed >> library && std::getline(needed, rest);) {
    const std::string stem = library.substr(0, library.find(".so"));
    EXPECT_TRUE(std::ranges::count(system, stem) == 1 || file_name(stem).starts_with("ld-linux")) << library;
  }
  std::istringstream shown(output_of({"nm", "-D", "--defined-only", "--portability", folder / "libnet.so"}));
  int count = 0;
  for (std::string line; std::getline(shown, line); ++count) EXPECT_TRUE(line.starts_with("net_")) << line;
  EXPECT_EQ(count, 32);
}

TEST_F(Consumer, ACmakeProjectRunsTwoModelsInOneProcess) {
  export_to(folder / "one model", "first", sample_build());
  export_to(folder / "another", "second", sample_build("cpu", 100));
  output_of({"cmake", "-S", source(""), "-B", "build", "-G", find_program("ninja").empty() ? "Unix Makefiles" : "Ninja",
             "-DCMAKE_PREFIX_PATH=" + (folder / "one model") + ";" + (folder / "another")},
            inside);
  output_of({"cmake", "--build", "build"}, inside);
  EXPECT_EQ(output_of({folder / "build/two_models"}), "4 113 (output 'y' overlaps input 'x') ()\n");
}

TEST_F(Consumer, WithoutAGpuTheErrorSaysSo) {
  export_to(folder.path(), "net", sample_build("cuda"));
  build_example();
  const ProcessResult result = run_process({folder / "example"}, {}, 0, {.environment = {"CUDA_VISIBLE_DEVICES=-1"}});
  EXPECT_EQ(result.status.code, 1);
  EXPECT_TRUE(result.errors.starts_with("error 6: there is no ")) << result.errors;
}

TEST_F(Consumer, AServiceIsCleanUnderAddressSanitizer) { run_service("-fsanitize=address"); }

TEST_F(Consumer, AServiceIsCleanUnderThreadSanitizer) { run_service("-fsanitize=thread"); }

TEST_F(Consumer, PythonRunsOnTheCpu) {
  export_to(folder.path(), "net", sample_build());
  run_python("Cpu");
}

TEST_F(Consumer, CAndPythonGetShapesFromDataAndEndLoops) {
  plan::Build build = sample_build();
  build.plan = testing_runtime::looping_plan("cpu", build.plan.architecture);
  export_to(folder.path(), "net", build);
  build_example();
  EXPECT_EQ(output_of({folder / "example"}), "y [0, 4]\n");
  run_python("Looping");
}

TEST_F(Consumer, PythonTakesPyTorchsBoolAndBfloat16) {
  const std::string python = python_with("torch");
  if (python.empty()) GTEST_SKIP() << "PyTorch is not installed";
  graph::Graph graph{.symbols = {ir::symbol("rows", {0, 64}, 8)}};
  graph::Builder builder(graph);
  const graph::TensorId x = builder.input("x", DType::bf16, graph.symbols);
  builder.output("doubled", builder.binary(ir::Op::add, x, x));
  builder.output("negated", builder.unary(ir::Op::logical_not, builder.input("flags", DType::boolean, graph.symbols)));
  export_to(folder.path(), "net", testing_plan::build_default(graph, host_cpu()));
  run_python("PyTorch", {}, python);
}

TEST_F(Consumer, PythonRunsOnTheMockDriver) {
  export_to(folder.path(), "net", sample_build("cuda"));
  run_python("MockGpu", {"LD_LIBRARY_PATH=" + join_path(parent_path(executable_path()), "mock")});
}

TEST_F(Consumer, NamesFromTheModelStayText) {
  using namespace std::string_literals;
  const std::string name = "*/ #error\n\"\"\"'${x}@NAME@%s%n\0\xFF模型?\?/\\"s;
  plan::Build build = sample_build();
  build.plan.inputs[0].name = build.plan.outputs[0].name = build.plan.symbols[0].name = name;
  export_to(folder.path(), "net", build);
  build_example();
  EXPECT_EQ(output_of({folder / "example"}), name.substr(0, name.find('\0')) + " [8, 4] 0 1 2 3 ...\n");
  write_file(folder / "name", name);
  run_python("Names");
}

}  // namespace
}  // namespace weft::exporting
