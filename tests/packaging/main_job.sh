#!/usr/bin/env bash
# main_job.sh BUILD_FOLDER TGZ|DEB: makes that package, unpacks it in a clean prefix, and does Weft's main job there.
set -euo pipefail
build=$1 generator=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix="$work/a prefix"
mkdir "$prefix"
cd "$work"

if [[ $generator == DEB ]]; then
  cpack --config "$build/CPackConfig.cmake" -G DEB -B . -D CPACK_COMPONENTS_ALL="cli;workbench" >/dev/null
  dpkg-deb --field ./*.deb Depends | grep -F g++ | grep -F libqt6widgets6
  dpkg-deb --extract ./*.deb .
  mv usr/* "$prefix"
  ls "$prefix"/{bin/weft-workbench,share/{applications/weft.desktop,mime/packages/weft.xml,man/man1/weft.1}}
else
  components="cli;cli_libraries"
  [[ ! -x $build/bin/weft-workbench ]] || components+=";workbench;workbench_libraries"
  cpack --config "$build/CPackConfig.cmake" -G TGZ -B . -D CPACK_COMPONENTS_ALL="$components" >/dev/null
  tar --extract --file ./*.tar.gz --directory "$prefix" --strip-components 1
  # All but the C and C++ runtimes must come from the archive.
  if ldd "$prefix"/bin/weft* | grep -F '=>' | grep -vF "$prefix" | grep -vE 'lib(c|m|resolv|gcc_s|stdc\+\+)\.so'; then
    exit 1
  fi
fi
[[ ! -x $build/bin/weft-workbench ]] || env -i HOME="$work" QT_QPA_PLATFORM=offscreen "$prefix/bin/weft-workbench" --version

weft() { env -i PATH=/usr/bin:/bin HOME="$work" XDG_CACHE_HOME="${XDG_CACHE_HOME:-}" "$prefix/bin/weft" "$@"; }
model=$(weft sample convnet)
weft tune "$model" --target cpu --kernel matmul_add --save convnet.weftproj
grep -F '"outcome":"measured"' convnet.weftproj >/dev/null
weft export convnet.weftproj -o out
cc out/example.c -Lout -lconvnet -Wl,-rpath,"$work/out" -o example
./example | grep -F 'logits [1, 16]'

# Without a compiler, a model still explains, and tuning names what to install.
without_compiler() { env -i PATH=/nonexistent HOME="$work" "$prefix/bin/weft" "$@" --target cpu; }
without_compiler explain "$model" | grep -F conv_add_relu >/dev/null
if without_compiler tune "$model" 2>message; then exit 1; fi
grep -F g++ message
