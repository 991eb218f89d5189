#!/bin/bash
# Runs fuzz targets from their seeds, and keeps what they find in fuzz/corpus and fuzz/artifacts.
#
#   tests/fuzz.sh SECONDS [TARGET]...
#
# It needs cargo-fuzz and a C++ compiler. With no TARGET it runs them all, each for SECONDS.
# FUZZ_SEED=N makes the same choices again, given the same corpus.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:?usage: tests/fuzz.sh SECONDS [TARGET]...}
shift
targets=("$@")
if ((${#targets[@]} == 0)); then mapfile -t targets < <(cargo fuzz list); fi

build=(--sanitizer none --codegen-units 16)
cargo fuzz build "${build[@]}"
failed=()
for name in "${targets[@]}"; do
    seeds=(fuzz/seeds/"$name")
    if [[ $name == scenario ]]; then seeds=(harness/scenarios harness/tests/sim/samples); fi
    mkdir -p "fuzz/corpus/$name"
    echo "-- $name"
    cargo fuzz run "${build[@]}" "$name" "fuzz/corpus/$name" "${seeds[@]}" -- \
        -max_total_time="$seconds" -seed="${FUZZ_SEED:-0}" -timeout=60 -verbosity=0 \
        -print_final_stats=1 || failed+=("$name")
done
if ((${#failed[@]})); then
    echo "found a fault: ${failed[*]}" >&2
    exit 1
fi
