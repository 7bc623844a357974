# shellcheck shell=bash
# Sourced by the scripts that Meson runs as tests. Each gets a folder, $scratch, which is removed when it ends.

# shellcheck source=scripts/build.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/build.sh"

# shellcheck disable=SC2034  # for the scripts that source this one
{
    language=(-std=c++20 -pthread -Iinclude)
    warnings=(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror)
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# python_environment FOLDER REQUIREMENTS [PIP_OPTION...]: makes it, unless another test has.
python_environment() {
    {
        flock 9
        cmp -s "$2" "$1/requirements.txt" && return
        python3 -m venv "$1"
        "$1/bin/pip" --quiet install --no-compile "${@:3}" -r "$2"
        cp "$2" "$1/requirements.txt"
    } 9>"$1.lock"
}
