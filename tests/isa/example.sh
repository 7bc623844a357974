# shellcheck shell=bash
# Sourced by the scripts that build examples/dispatch. Each function leaves the program in FOLDER/dispatch.

# shellcheck source=tests/scripted.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripted.sh"

# with_meson FOLDER FLAG...
with_meson() {
    mkdir -p "$1/source/subprojects" &&
        cp examples/dispatch/* "$1/source" &&
        ln -s "$PWD" "$1/source/subprojects/xloss" &&
        meson setup "$1" "$1/source" --buildtype=plain "-Dcpp_args=${warnings[*]} ${*:2}" &&
        ninja -C "$1" -j 1
}

# with_cmake FOLDER FLAG...
with_cmake() {
    cmake -S examples/dispatch -B "$1" -G Ninja "-DCMAKE_CXX_FLAGS=${warnings[*]} ${*:2}" &&
        ninja -C "$1" -j 1
}
