#!/usr/bin/env bash
# Sets up, builds, runs, tests and packages Weft. Run it without arguments for the list.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
build=${WEFT_BUILD_DIR:-$root/build}
jobs=${WEFT_JOBS:-$(nproc)}

# Debian's names. The command line needs the first list; each of the others adds to it.
compiler_packages=(g++ cmake ninja-build mold libcli11-dev libdnnl-dev libfmt-dev libprotobuf-dev protobuf-compiler libprotozero-dev libsqlite3-dev
  libonnx-dev libxxhash-dev libzip-dev nlohmann-json3-dev)
workbench_packages=(qt6-base-dev qt6-svg-dev qt6-qpa-plugins libqcustomplot-dev libqscintilla2-qt6-dev fonts-dejavu-core)
test_packages=(jq libgtest-dev libgmock-dev libonnx-testdata libprotobuf-dev python3 python3-numpy pkg-config
  python3-venv make openssh-client openssh-server)
package_packages=(dpkg-dev file)
lint_packages=(git ccache clang-format-14 clang-tidy-19 python3-venv)

usage() {
  cat <<'TEXT'
Usage: ./build.sh COMMAND

  run [MODEL]              Build, and open the workbench on a model or a sample.
                           Without a display, tune, verify and export it in the terminal.
  build [cli]              Build both programs, or only the command line, into build/bin.
  test [CTEST_OPTION...]   Build, and run all tests.
  test-torch               Install PyTorch in a temporary environment, and test the back end for torch.compile.
  test-triton [TEST...]    Install Triton Inference Server, and test its back end on loopback.
  bundle [cli|workbench]   Make a relocatable archive, with the workbench unless "cli" is given.
  deb                      Make a Debian package.
  wheel                    Make a wheel of the Python package.
  packages                 List the Debian packages that the command line needs.
  lint-tools               Install what .ci/run needs beyond the tests.

Each installs the Debian packages that it lacks. WEFT_BUILD_DIR names another build folder,
WEFT_JOBS limits the compilers that run at once, and WEFT_CMAKE_OPTIONS adds options for CMake.
The tests and the packages have the provider for ONNX Runtime, unless WEFT_PROVIDER is 0.
TEXT
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. The build needs the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local install=(apt-get install -y --no-install-recommends "${missing[@]}")
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null || ! { sudo -n true 2>/dev/null || sudo -v; }; then
      printf 'Packages are missing. Ask an administrator to run this, then try again:\n\n  apt-get update && %s\n' \
        "${install[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  if [[ " ${missing[*]} " == *" openssh-server "* ]]; then
    # The tests start a private sshd on loopback. Debian would also start one that listens to the network.
    echo "The system's SSH service stays off until you remove /etc/ssh/sshd_not_to_be_run."
    "${as_root[@]}" install -D -m 644 /dev/null /etc/ssh/sshd_not_to_be_run
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive "${install[@]}" -qq >/dev/null
}

# Has later builds make the provider for ONNX Runtime. Debian 12 lacks its headers, so they come from conda-forge.
add_provider() {
  local script=$root/plugins/onnxruntime/install_headers.py folder=
  if [[ ${WEFT_PROVIDER:-1} != 0 ]]; then
    folder=${XDG_CACHE_HOME:-$HOME/.cache}/weft-onnxruntime-$(sha256sum <"$script" | cut -c1-12)
    if [[ ! -f $folder/complete ]]; then
      install_packages python3-venv ca-certificates
      echo "Installing ONNX Runtime's headers in $folder. With WEFT_PROVIDER=0, the build does without."
      python3 -m venv "$folder/client"
      "$folder/client/bin/pip" install --quiet --disable-pip-version-check 'py-rattler==0.30.*'
      "$folder/client/bin/python" "$script" "$folder"
      touch "$folder/complete"
    fi
  fi
  provider_options=("-DWEFT_ONNXRUNTIME=$folder")
}
provider_options=()

# configure [-DOPTION...]. A new folder begins with neither workbench nor tests; a used one keeps what it has.
configure() {
  local options=("$@") extra
  read -ra extra <<<"${WEFT_CMAKE_OPTIONS:-}"
  [[ -f $build/CMakeCache.txt ]] || options=(-G Ninja -DWEFT_WORKBENCH=OFF -DWEFT_TESTS=OFF "$@")
  cmake -S "$root" -B "$build" --log-level=WARNING "${options[@]}" "${provider_options[@]}" "${extra[@]}" >/dev/null
}

build_programs() {
  case ${1:-workbench} in
    cli)
      install_packages "${compiler_packages[@]}"
      configure
      cmake --build "$build" -j "$jobs" --target weft weft_plugins
      ;;
    workbench)
      install_packages "${compiler_packages[@]}" "${workbench_packages[@]}"
      configure -DWEFT_WORKBENCH=ON
      cmake --build "$build" -j "$jobs" --target weft weft_plugins weft-workbench
      ;;
    *)
      usage >&2
      exit 2
      ;;
  esac
}

show_and_run() {
  printf '\n$ weft %s\n' "${*//$PWD\//}"
  "$build/bin/weft" "$@"
}

run() {
  build_programs workbench
  if [[ -n ${DISPLAY:-}${WAYLAND_DISPLAY:-} ]]; then
    (($#)) || set -- --sample convnet
    exec "$build/bin/weft-workbench" "$@"
  fi
  local model=${1:-$("$build/bin/weft" sample convnet)}
  echo "There is no display, so this runs in the terminal."
  show_and_run tune "$model"
  show_and_run verify "$model"
  show_and_run export "$model" -o "$build/export"
}

# The tests find ONNX Runtime, and Weft finds NVRTC, through VIRTUAL_ENV. Checkouts share the environment.
install_test_wheels() {
  VIRTUAL_ENV=${XDG_CACHE_HOME:-$HOME/.cache}/weft-tests-$(sha256sum <"$root/tests/requirements.txt" | cut -c1-12)
  export VIRTUAL_ENV
  [[ ! -f $VIRTUAL_ENV/complete ]] || return 0
  echo "Installing the packages of tests/requirements.txt in $VIRTUAL_ENV"
  python3 -m venv "$VIRTUAL_ENV"
  "$VIRTUAL_ENV/bin/pip" install --quiet --disable-pip-version-check --requirement "$root/tests/requirements.txt"
  touch "$VIRTUAL_ENV/complete"
}

run_tests() {
  install_packages "${compiler_packages[@]}" "${workbench_packages[@]}" "${test_packages[@]}" "${package_packages[@]}"
  install_test_wheels
  add_provider
  configure -DWEFT_WORKBENCH=ON -DWEFT_TESTS=ON
  cmake --build "$build" -j "$jobs"
  local status=0
  ctest --test-dir "$build" --output-on-failure -j "$jobs" "$@" || status=$?
  # CTest shows only failures, and a skipped test should be seen too.
  awk '/: Skipped$/ { getline reason } /^\[  SKIPPED \].* ms\)$/ { print "Skipped " $4 ": " reason }' \
    "$build/Testing/Temporary/LastTest.log"
  return "$status"
}

# package GENERATOR NAME COMPONENTS. The last line printed is the file.
package() {
  (cd "$build" && cpack -G "$1" -B packages -D "CPACK_PACKAGE_FILE_NAME=$2" -D "CPACK_COMPONENTS_ALL=$3" >cpack.log)
  rm -r "$build/packages/_CPack_Packages"
  ls "$build/packages/$2".*
}

bundle() {
  add_provider
  build_programs "$@"
  if [[ ${1:-} == cli ]]; then
    package TGZ "weft-cli-linux-$(uname -m)" "cli;cli_libraries"
  else
    package TGZ "weft-linux-$(uname -m)" "cli;cli_libraries;workbench;workbench_libraries"
  fi
}

command=${1:-}
shift || true
case $command in
  build) build_programs "$@" ;;
  run) run "$@" ;;
  test) run_tests "$@" ;;
  test-torch)
    install_packages python3-venv
    build_programs cli
    "$root/tests/python/wheel.sh" "$build" torch
    ;;
  test-triton)
    install_packages python3-venv iproute2
    build_programs cli
    "$root/tests/triton/run.sh" "$build" "$@"
    ;;
  bundle) bundle "$@" ;;
  deb)
    install_packages "${package_packages[@]}"
    add_provider
    build_programs workbench
    package DEB "weft_$(dpkg --print-architecture)" "cli;workbench"
    ;;
  wheel)
    install_packages python3-venv
    add_provider
    build_programs cli
    "$root/packaging/wheel.sh" "$build" "$build/packages"
    ;;
  packages) echo "${compiler_packages[*]}" ;;
  lint-tools) install_packages "${lint_packages[@]}" ;;
  help | --help | -h) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
