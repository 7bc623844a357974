# shellcheck shell=bash
# Sourced by the scripts that build with the newest versions that xloss supports, which come from conda-forge.

# shellcheck source=scripts/test.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/test.sh"

newest=(clangxx=23 compiler-rt=23 xtensor=0.27 libboost-headers=1.91 catch2=3 eigen=5 nlohmann_json=3 zlib=1)

# Says why, if they cannot be had here.
can_install_newest() {
    local skipped="skipped: the newest clang, xtensor, xsimd and Catch2, which"
    [[ $(uname -sm) == "Linux x86_64" ]] || { echo "$skipped are installed on x86-64 Linux only"; return 1; }
    command -v micromamba >/dev/null || { echo "$skipped need micromamba"; return 1; }
}

# from_conda_forge PREFIX ARGUMENT...: installs packages, unless an earlier run installed the same ones.
from_conda_forge() {
    [[ -f $1/requested && $(<"$1/requested") == "${*:2}" ]] && return
    rm -rf "$1"
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@" &&
        echo "${*:2}" >"$1/requested"
}

# install_newest XSIMD: xsimd lies apart, because xtensor's package pins it.
install_newest() {
    from_conda_forge "$build/conda/tools" "${newest[@]}"
    from_conda_forge "$build/conda/xsimd-$1" --no-deps "xsimd=$1"
}

# configure_newest NAME XSIMD OPTION...: like `configure`, for the unit tests. This clang has its own C and C++
# libraries and sees none of the system's headers.
configure_newest() {
    local tools=$build/conda/tools xsimd=$build/conda/xsimd-$2
    install_newest "$2"
    # conda-forge has no protozero.
    scripts/install-packages libprotozero-dev
    ln -sfn /usr/include/protozero "$tools/include/protozero"

    CXX=$tools/bin/clang++ BOOST_ROOT=$tools \
        PKG_CONFIG_PATH=$xsimd/share/pkgconfig:$tools/share/pkgconfig:$tools/lib/pkgconfig \
        configure "$1" -Dtests=true -Dmpi=disabled -Dwerror=true "-Dtest_prefixes=$xsimd,$tools" "${@:3}"
    sed -nE 's/^C\+\+ compiler for the host.*\((clang [0-9.]+).*/\1/p
             s/^Run-time dependency (.*) found: YES ([0-9.]+).*/\1 \2/p' "$build/$1.log" | paste -sd ',' | sed 's/,/, /g'
}
