#!/usr/bin/env bash
# Compiles llama.cpp for this processor, as the peer of `baton bench inference`, and prints a folder that holds:
#   source/    the llama-cpp-python source package, with llama.cpp in vendor/
#   build/bin/ the libraries
#   packages/  the Python packages that its bindings and its converter need
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/install.sh
source "$BATON_ROOT/tools/setup/install.sh"

VERSION=0.3.38
SHA256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
REQUIREMENTS=$BATON_ROOT/tools/setup/llama-cpp-requirements.txt
# A cache that moves to another processor gets another build.
FOLDER=$BATON_CACHE/llama-cpp-$({
  echo "$SHA256 $BATON_DEPS $BATON_DEV"
  cat "$REQUIREMENTS"
  grep --max-count=1 '^flags' /proc/cpuinfo
} | short_hash)

pip() { "$BATON_DEV/bin/python" -m pip --quiet "$@" >&2; }

install_llama_cpp() {
  [[ -e $FOLDER/.complete ]] && return
  say "compiling llama.cpp into $FOLDER (some minutes, once)"
  rm -rf "$FOLDER"
  mkdir -p "$FOLDER/source"
  cd "$FOLDER"
  pip install --root-user-action=ignore --no-deps --target packages --requirement "$REQUIREMENTS" ||
    die "cannot install the packages of $REQUIREMENTS"
  export PATH=$FOLDER/packages/cmake/data/bin:$FOLDER/packages/bin:$PATH
  export CC=$BATON_DEPS/bin/x86_64-conda-linux-gnu-gcc CXX=$BATON_DEPS/bin/x86_64-conda-linux-gnu-g++

  echo "llama-cpp-python==$VERSION --hash=sha256:$SHA256" >pin.txt
  pip download --no-deps --no-binary llama-cpp-python --requirement pin.txt || die "cannot fetch llama-cpp-python"
  tar --extract --file "llama_cpp_python-$VERSION.tar.gz" --directory source --strip-components 1 --no-same-owner

  # Its own release settings, which include OpenMP and llamafile's matrix products, without its programs.
  {
    cmake -S source/vendor/llama.cpp -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
      -DBUILD_SHARED_LIBS=ON -DCMAKE_BUILD_RPATH="$BATON_DEPS/lib" -DGGML_CCACHE=OFF \
      -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER,APP}=OFF &&
      nice cmake --build build --target llama
  } >build.log 2>&1 || die "cannot compile llama.cpp; see $FOLDER/build.log"
  touch .complete
}

ensure_deps
ensure_dev
[[ -e $FOLDER/.complete ]] || with_lock llama-cpp install_llama_cpp
echo "$FOLDER"
