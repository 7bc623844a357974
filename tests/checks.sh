# shellcheck shell=bash
# Sourced by the scripts that run checks. They share one tally, and the outermost one prints it.

# shellcheck source=scripts/build.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/build.sh"

# shellcheck disable=SC2034  # for the scripts that source this one
{
    language=(-std=c++20 -pthread -Iinclude)
    warnings=(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror)
}

if [[ -z ${XLOSS_TALLY:-} ]]; then
    XLOSS_TALLY=$(mktemp)
    export XLOSS_TALLY
    trap print_tally EXIT
fi

print_tally() {
    local status=$? passed failed
    wait
    ((status == 0)) || grep -q ^failed "$XLOSS_TALLY" || record failed "$0 stopped with status $status"
    passed=$(grep -c ^passed "$XLOSS_TALLY" || true)
    failed=$(grep -c ^failed "$XLOSS_TALLY" || true)
    grep ^failed "$XLOSS_TALLY" | uniq || true
    rm "$XLOSS_TALLY"
    echo "$passed passed, $failed failed"
    exit $((failed > 0 || passed == 0))
}

# record passed|failed NAME [COUNT]
record() {
    local i
    for ((i = 0; i < ${3:-1}; ++i)); do echo "$1: $2"; done >>"$XLOSS_TALLY"
}

section() {
    printf '== %s (at %d s)\n' "$1" $(($(date +%s) - XLOSS_STARTED))
}
export XLOSS_STARTED=${XLOSS_STARTED:-$(date +%s)}

# prepare NAME COMMAND...: runs a step that checks depend on. It is shown and counted only if it fails.
prepare() {
    local output
    output=$("${@:2}" 2>&1) && return
    printf 'FAILED %s\n%s\n' "$1" "$output"
    record failed "$1"
    return 1
}

# check NAME COMMAND...: one test.
check() {
    if prepare "$@"; then record passed "$1"; fi
}

# spawn COMMAND...: runs it in the background once a core is free. Follow the last one with `wait`.
spawn() {
    while (($(jobs -pr | wc -l) >= jobs)); do wait -n || true; done
    "$@" &
}

# catch_tests BUILD PROGRAM [ARGUMENT...]: builds and runs a Catch2 program, and counts its test cases.
catch_tests() {
    prepare "building $2 ($1)" compile "$1" "tests/$2" || return 0
    count_catch_tests "$2 ($1)" "$build/$1/tests/$2" "${@:3}"
}

# count_catch_tests NAME PATH [ARGUMENT...]: the same, for a program that is built.
count_catch_tests() {
    local name=$1 program=$2 status=0 passed failed
    timeout 600 "$program" --order decl "${@:3}" 2>&1 | tee "$program.log" || status=$?
    passed=$(sed -nE 's/^All tests passed.* in ([0-9]+) test case.*/\1/p
                      s/^test cases:.* ([0-9]+) passed.*/\1/p' "$program.log")
    failed=$(sed -nE 's/^test cases:.* ([0-9]+) failed( \|.*)?$/\1/p' "$program.log")
    record passed "$name" "${passed:-0}"
    # A crash or a sanitizer's report fails the program without failing a test case.
    if ((status != 0)) || [[ -z $passed ]]; then record failed "$name" "${failed:-1}"; fi
}
