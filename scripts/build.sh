# shellcheck shell=bash
# Sourced by the scripts that build something. It moves to the root of the repository.
#   XLOSS_BUILD  where to build; build/ by default
#   XLOSS_JOBS   how many compilers or tests to run at once; one a core by default

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
build=${XLOSS_BUILD:-$PWD/build}
jobs=${XLOSS_JOBS:-$(getconf _NPROCESSORS_ONLN)}
mkdir -p "$build"

# What each Meson option, the rest of tests/run and .ci/lint need from Debian, for scripts/install-packages.
# shellcheck disable=SC2034  # for the scripts that source this one
{
    estimator_packages=(nlohmann-json3-dev libprotozero-dev zlib1g-dev)
    example_packages=("${estimator_packages[@]}" libopenblas-dev libxgboost-dev libeigen3-dev libcli11-dev dataset-fashion-mnist)
    test_packages=("${example_packages[@]}" catch2 libboost-context-dev)
    check_packages=(clang cmake make git xz-utils python3-venv libopenmpi-dev openmpi-bin)
    lint_packages=(git clang-format clang-tidy shellcheck python3-venv libbenchmark-dev libopenmpi-dev)
}

# native_flag COMPILER: clang 14 has no -march=native on Arm.
native_flag() {
    if [[ $1 == clang* && $(uname -m) != x86_64 ]]; then echo -march=armv8-a; else echo -march=native; fi
}

# configure NAME OPTION...: sets up the Meson build $build/NAME for this processor, with no other flags. It does so
# anew each time, because Meson finds the headers, the snippets and the misuse cases to test only then.
configure() {
    local folder=$build/$1 again=()
    shift
    [[ -f $folder/build.ninja ]] && again=(--reconfigure)
    meson setup "${again[@]}" "$folder" -Ddebug=false "-Dcpp_args=$(native_flag "${CXX:-g++}")" "$@" >"$folder.log" ||
        { cat "$folder.log"; return 1; }
}

# compile NAME TARGET...
compile() {
    ninja -C "$build/$1" -j "$jobs" "${@:2}"
}
