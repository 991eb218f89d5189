#!/bin/bash
# The checks on traces that `cargo test` cannot make: those that need two builds, or a browser.
#
#   tests/traces/run.sh [SEEDS]
#
# It needs chromium, time and python3-venv.
set -euo pipefail
cd "$(dirname "$0")/../.."
seeds=${1:-20}
target=${CARGO_TARGET_DIR:-$PWD/target}
venv=$target/ci/traces
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# This builds the command with the features that `cargo test` has, and so seldom anew.
cargo test --no-run --test model
cargo build --bin rerail --release
rerail=$target/release/rerail

echo "a seed gives the same trace in debug and release builds"
for ((seed = 0; seed < seeds; seed++)); do
    for build in debug release; do
        "$target/$build/rerail" sim --random --seeds "$seed..$((seed + 1))" \
            --trace "$scratch/$build.trace" >/dev/null
    done
    cmp "$scratch/debug.trace" "$scratch/release.trace"
done

echo "the traces of the bare core's example replay"
RERAIL_TRACE=$scratch/example cargo run -p rerail-core --example custom_driver
for end in 1 2; do
    "$rerail" replay "$scratch/example/end-$end.trace"
done

[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check -r tests/traces/requirements.txt
"$venv/bin/mypy" --strict --cache-dir "$target/ci/mypy-traces" tests/traces
"$venv/bin/python" -B tests/traces/scaling.py "$rerail"
RERAIL=$rerail "$venv/bin/python" -B tests/traces/timeline.py -v
