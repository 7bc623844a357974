# shellcheck shell=bash
# Sourced by the commands that run tests. On exit it prints the totals of Meson's logs.

# shellcheck source=scripts/build.sh
source "$(dirname "${BASH_SOURCE[0]}")/build.sh"

test_logs=()
stopped=0

# At -O2 -march=native gcc contracts and unrolls freely, which is what could change a row's bits.
configure_optimized() {
    configure optimized -Doptimization=2 -Dwerror=true -Dtests=true -Dexamples=true -Dmpi=enabled
}

# run_tests NAME ARGUMENT...: `meson test` in the build $build/NAME. It builds what the chosen tests need.
run_tests() {
    local logs=$build/$1/meson-logs
    echo "== Tests of the build $1 (at $SECONDS s)"
    rm -f "$logs"/testlog*
    NINJA=$PWD/scripts/ninja XLOSS_JOBS=$jobs \
        meson test -C "$build/$1" --num-processes "$jobs" --print-errorlogs "${@:2}" || stopped=1
    mapfile -t -O ${#test_logs[@]} test_logs < <(compgen -G "$logs/testlog*.json")
}

count_results() {
    cat /dev/null "${test_logs[@]}" | grep -cE "\"result\": \"($1)\"" || true
}

# A failure outside any test, such as a compile error, counts as one.
print_totals() {
    local status=$? passed failed skipped
    passed=$(count_results OK)
    skipped=$(count_results SKIP)
    failed=$(($(count_results '[A-Z]+') - passed - skipped))
    if ((failed == 0 && (status != 0 || stopped || passed == 0))); then failed=1; fi
    ((skipped == 0)) || echo "$skipped skipped"
    echo "$passed passed, $failed failed"
    exit $((failed > 0))
}
trap print_totals EXIT
