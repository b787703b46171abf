# shellcheck shell=bash
# Gathers a release, which runs from wherever it lies, from the built programs. Source paths.sh and install.sh first.
#
#   bin/baton, install   the scripts beside this file
#   libexec/, lib/       the programs, and the libraries that they load
#   share/               the default sandbox image, the examples, the manual, deploy/ and the licences

# Libraries that others open by name while they run: MKL's kernels for each kind of CPU, and parts of CUDA's.
OPENED_LIBRARIES=('libmkl_'{def,mc3,avx2,avx512,'vml_*'}'.so.?' 'libcudnn*.so.?' 'libnvrtc-builtins.so.??.?'
  libtorch_cuda_linalg.so libcaffe2_nvrtc.so)
HEADER_ONLY_PACKAGES=(cli11 cpp-httplib nlohmann_json tomlplusplus)

# Prints the names of the libraries in the prefix that the given files need, directly or not.
needed_libraries() {
  local -A seen=()
  local name files=("$@")
  while ((${#files[@]})); do
    local names
    names=$("$BATON_DEPS/bin/x86_64-conda-linux-gnu-objdump" -p "${files[@]}" | awk '$1 == "NEEDED" { print $2 }')
    files=()
    for name in $names; do
      [[ -z ${seen[$name]:-} && -e $BATON_DEPS/lib/$name ]] || continue
      seen[$name]=1
      files+=("$BATON_DEPS/lib/$name")
      echo "$name"
    done
  done
}

# copy_libraries RELEASE. Two names of one file stay one file: two copies of the OpenMP runtime would both start.
copy_libraries() {
  local -A copies=()
  local pattern file name opened=()
  for pattern in "${OPENED_LIBRARIES[@]}"; do
    while read -r file; do opened+=("$file"); done < <(find "$BATON_DEPS/lib/" -maxdepth 1 -name "$pattern")
  done
  for name in $({ needed_libraries "$1"/libexec/* "${opened[@]}" && printf '%s\n' "${opened[@]##*/}"; } | sort -u); do
    file=$(readlink -f "$BATON_DEPS/lib/$name")
    if [[ ${copies[$file]:-} ]]; then
      ln -s "${copies[$file]}" "$1/lib/$name"
    else
      copies[$file]=$name
      cp --reflink=auto "$file" "$1/lib/$name"
    fi
  done
}

# replace_path OLD HEAD TAIL FILE...: turns OLD into HEAD and TAIL with as many slashes between as keep its length.
replace_path() {
  local LC_ALL=C old=$1 head=$2 tail=$3 slashes file
  shift 3
  printf -v slashes '%*s' $((${#old} - ${#head} - ${#tail})) ''
  while read -r file; do
    # shellcheck disable=SC2001  # Older versions of bash cannot refer to what matched.
    LC_ALL=C sed -i "s|$(sed 's/[][\.*^$|]/\\&/g' <<<"$old")|$head${slashes// //}$tail|g" "$file"
  done < <(LC_ALL=C grep --files-with-matches --fixed-strings -- "$old" "$@")
}

# The programs and some libraries hold the path of the prefix that they were built or installed in. Afterwards the
# programs look for libraries beside themselves, and the libraries look for certificates and helpers in the system.
forget_prefix() {
  local prefix libraries
  mapfile -t libraries < <(find "$1/lib" -type f)
  while read -r prefix; do
    # shellcheck disable=SC2016  # For the loader to expand.
    replace_path "$prefix/lib" '$ORIGIN/..' lib "$1"/libexec/*
    replace_path "$prefix/ssl/cacert.pem" /etc/ssl/certs ca-certificates.crt "$1"/lib/libcurl*
    replace_path "$prefix" '' usr "$1"/libexec/* "${libraries[@]}"
  done < <(printf '%s\n' "$(readlink -f "$BATON_DEPS")" "$BATON_DEPS" | uniq)
}

copy_licenses() {
  local record package source name records=()
  for name in "${HEADER_ONLY_PACKAGES[@]}" onemkl-license; do records+=("$BATON_DEPS/conda-meta/$name"-[0-9]*.json); done
  # shellcheck disable=SC2062  # The patterns come from standard input.
  mapfile -t -O "${#records[@]}" records < <(find "$1/lib" -mindepth 1 -printf '"lib/%f"\n' |
    grep --files-with-matches --fixed-strings --file - "$BATON_DEPS"/conda-meta/*.json)
  for record in "${records[@]}"; do
    package=$(basename "$record" .json)
    source=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",$/\1/p' "$record")/info/licenses
    mkdir -p "$1/share/licenses/$package"
    sed -n 's/^ *"license": "\(.*\)",$/\1/p' "$record" >"$1/share/licenses/$package/SPDX"
    [[ ! -d $source ]] || cp --recursive --dereference "$source/." "$1/share/licenses/$package"
  done
}

# assemble_release FOLDER: builds, and fills a new folder.
assemble_release() {
  "$BATON_ROOT/tools/setup/build" </dev/null
  say "gathering the programs, their libraries and the sandbox image"
  mkdir -p "$1"/{bin,lib,libexec,share}
  cp "$BATON_ROOT/tools/release/baton" "$1/bin"
  cp "$BATON_ROOT/tools/release/install" "$1"
  cp "$BATON_BUILD"/bin/baton* "$1/libexec"
  rm "$1/libexec/baton-vm-setup" # A script, which the next two steps would take for a program.
  copy_libraries "$1"
  forget_prefix "$1"
  cp "$BATON_BUILD/bin/baton-vm-setup" "$1/libexec"
  copy_licenses "$1"
  tar --create --directory "$BATON_ROOT" --exclude={BUILD,__pycache__,runs} README.md LICENSE deploy docs examples |
    tar --extract --directory "$1/share" --no-same-owner
  tar --create --file "$1/share/${BATON_BASE_IMAGE##*/}.tar" --directory "$BATON_BASE_IMAGE" --owner=0 --group=0 .
  chmod --recursive u+w,go-w,a+rX "$1"
}
