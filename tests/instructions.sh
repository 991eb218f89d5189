#!/bin/bash
# Counts the instructions that it takes to send and receive one 8-byte message, and fails if they have grown.
#
#   tests/instructions.sh
#
# Each figure is the difference between two runs of the example `hot_path` under callgrind, one
# twice as long as the other, over the messages between them. The kernel's are not counted.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build --release --example hot_path
program=${CARGO_TARGET_DIR:-target}/release/examples/hot_path
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

total() {
    env -i "$(command -v valgrind)" --quiet --tool=callgrind --callgrind-out-file="$scratch/counts" "$program" "$@"
    awk '$1 == "totals:" { print $2 }' "$scratch/counts"
}

status=0
# The bounds are for x86-64, and leave 5% for another compiler.
while read -r rail window rounds most; do
    short=$(total "$rail" "$window" "$rounds")
    long=$(total "$rail" "$window" $((2 * rounds)))
    each=$(((long - short) / (rounds * (window + 1))))
    if [[ $(uname -m) != x86_64 ]]; then
        verdict="skipped: no bound for this processor"
    elif ((0 < each && each <= most)); then
        verdict="within $most"
    else
        verdict="FAILED: the bound is $most" status=1
    fi
    echo "$rail, windows of $window: $each instructions a message; $verdict"
done <<END
shm 64 500 1387
shm 1 5000 2565
tcp:127.0.0.1 64 500 1363
END
exit "$status"
