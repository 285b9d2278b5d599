#!/bin/sh
# Runs the tests that interrupt tuning, or those of a GoogleTest filter, under AddressSanitizer.
# Only the window and core/tuner are instrumented, so ccache has all the rest from an ordinary build.
set -eu
cd "$(dirname "$0")/../.."
mkdir -p build-asan
cat >build-asan/sanitize.cmake <<'END'
cmake_language(DEFER CALL target_compile_options weft_tuner PRIVATE -fsanitize=address -O0)
cmake_language(DEFER CALL target_compile_options weft_workbench PUBLIC -fsanitize=address)
cmake_language(DEFER CALL target_link_options weft_tuner INTERFACE -fsanitize=address)
END
cmake -S . -B build-asan -G Ninja -DWEFT_WERROR=ON -DCMAKE_PROJECT_INCLUDE="$PWD/build-asan/sanitize.cmake"
cmake --build build-asan --target weft_workbench_tests
# The tests never destroy Qt's application, so what it holds would count as leaks.
ASAN_OPTIONS=detect_leaks=0 XDG_CACHE_HOME="$PWD/build-asan/cache" \
  build-asan/tests/weft_workbench_tests --gtest_filter="${1:-Tuning.*}"
