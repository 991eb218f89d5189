#!/bin/bash
# Runs the commands and scenarios that the README and docs/ show, and checks their links, flags and
# variables. `cargo test` runs their Rust blocks.
#
# It needs iproute2, nftables, python3-venv, libclang-dev, libfabric-dev, libfabric-bin, openmpi-bin and
# libopenmpi-dev, and uses sudo unless it is run as root.
set -euo pipefail
cd "$(dirname "$0")/../.."
target=${CARGO_TARGET_DIR:-$PWD/target}
venv=$target/ci/docs
as_root=()
if ((EUID != 0)); then as_root=(sudo); fi

# This builds the command with the features that `cargo test` has, and so seldom anew.
cargo test --no-run --test model
cargo build -p rerail-provider

[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check -r tests/docs/requirements.txt
"$venv/bin/mypy" --strict --cache-dir "$target/ci/mypy-docs" tests/docs
"${as_root[@]}" "$venv/bin/python" -B tests/docs/check.py "$target/debug"
