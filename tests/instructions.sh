#!/bin/bash
# Counts the instructions that it takes to send and receive one 8-byte message, and fails if they have grown.
#
#   tests/instructions.sh
#
# Each figure is the difference between two runs of a program under callgrind, one twice as long as
# the other, over the messages between them. The kernel's are not counted. The examples are built as
# a user's program is, with Cargo's default release profile. The provider is built as it is shipped.
#
# Run it on an idle machine. A progress thread takes over from a caller that is kept off the processor,
# and that work would be counted too.
set -euo pipefail
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-$PWD/target}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cargo build --profile stock -p rerail-drivers --example hot_path --example hot_path_shared
cargo build --release -p rerail-provider
cc -O2 -Wall -Wextra -Werror -pthread -o "$scratch/cases" bindings/libfabric/tests/{support,hot_path}.c -lfabric

total() {
    local through=$1 rail=$2 window=$3 rounds=$4 program
    case $through in
    Endpoint) program=("$target/stock/examples/hot_path" "$rail" "$window" "$rounds") ;;
    SharedEndpoint) program=("$target/stock/examples/hot_path_shared" "$rail" "$window" "$rounds") ;;
    provider) program=("$scratch/cases" windows_of_small_messages) ;;
    esac
    # Timers cost by the second, and a profiler makes a message take many times as long.
    env -i RERAIL_STALL_TIMEOUT=60s RERAIL_PROBE_INTERVAL=60s RERAIL_RAILS="$rail" WINDOW="$window" ROUNDS="$rounds" \
        FI_PROVIDER=rerail FI_PROVIDER_PATH="$target/release" \
        "$(command -v valgrind)" --quiet --tool=callgrind --callgrind-out-file="$scratch/counts" "${program[@]}"
    awk '$1 == "totals:" { print $2 }' "$scratch/counts"
}

status=0
# The bounds are for x86-64. The first two are fixed limits, and the others leave 5% for another compiler.
while read -r through rail window rounds most; do
    short=$(total "$through" "$rail" "$window" "$rounds")
    long=$(total "$through" "$rail" "$window" $((2 * rounds)))
    each=$(((long - short) / (rounds * (window + 1))))
    if [[ $(uname -m) != x86_64 ]]; then
        verdict="skipped: no bound for this processor"
    elif ((0 < each && each <= most)); then
        verdict="within $most"
    else
        verdict="FAILED: the bound is $most" status=1
    fi
    echo "$through, $rail, windows of $window: $each instructions a message; $verdict"
done <<END
Endpoint shm 64 1000 700
Endpoint shm 1 20000 1100
Endpoint tcp:127.0.0.1 64 1000 810
SharedEndpoint shm 64 1000 910
SharedEndpoint shm 1 20000 1365
provider shm 64 1000 1405
provider shm 1 20000 2005
END
exit "$status"
