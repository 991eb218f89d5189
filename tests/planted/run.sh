#!/bin/bash
# Shows that the checks bite. Plants each bug in a scratch copy of the tree, one at a time, and
# runs the model checker and the simulator on it.
#
#   tests/planted/run.sh [BUG]...
#
# A BUG is the name of a patch in this folder. With none, all are planted. Every patch must apply,
# named or not. It fails if one does not, if the copy fails without a bug, or if a bug does not
# compile or survives. Each patch names the space of the model checker that it is tried in.
# One that random runs seldom show also names a scenario, in which a rule of the simulator must break.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../..
scratch=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}/planted")
tree=$scratch/tree
patches=$tree/tests/planted
logs=$scratch/logs
rerail=$scratch/target/quick/rerail
seeds=0..300
# A search or a run that hangs has not caught its bug.
limit=600

fail() {
    echo "error: $*" >&2
    exit 1
}

plant() {
    patch --directory "$tree" --strip 1 --ignore-whitespace --force --silent \
        --no-backup-if-mismatch --input "$patches/$1.patch" "${@:2}"
}

# Reversing a patch would put deleted lines back by their old numbers, and those drift.
uproot() {
    local file
    sed -n 's|^+++ b/||p' "$patches/$1.patch" | while read -r file; do
        cp "$root/$file" "$tree/$file"
    done
}

# A target of its own, as cargo would take a planted build for one of the real tree. With many
# small units and no link-time optimisation, a rebuild compiles only what a patch touches.
build() {
    local crate options=(--locked --profile quick --bin rerail --target-dir "$scratch/target")
    for crate in core drivers harness; do
        options+=(--config "profile.quick.package.rerail-$crate.codegen-units=256")
        options+=(--config "profile.quick.package.rerail-$crate.opt-level=1")
    done
    (cd "$tree" && CARGO_INCREMENTAL=1 cargo build "${options[@]}") >"$logs/$1.build" 2>&1
}

# Runs one check, and prints the violation that it finds, if any.
verdict() {
    local log=$logs/$1 status=0
    timeout "$limit" "$rerail" "${@:2}" >"$log" 2>&1 || status=$?
    if ((status != 0)); then
        ((status == 1)) && grep -Em1 '^(violation|seed [0-9]+): |\(the rule: ' "$log" && return
        fail "rerail ${*:2} ended with status $status and no violation; see $log"
    fi
}

check() { verdict "$1.check" check --trace "$logs/$1.trace" "${@:2}"; }
simulate() { verdict "$1.sim" sim --random --no-shrink --seeds "$seeds"; }
scenario_of() { sed -n 's/^Scenario: //p' "$patches/$1.patch"; }
space_of() { sed -n 's/^Space: //p' "$patches/$1.patch"; }

all=()
for file in "$here"/*.patch; do all+=("$(basename "$file" .patch)"); done
bugs=("$@")
if ((${#bugs[@]} == 0)); then bugs=("${all[@]}"); fi
for bug in "${bugs[@]}"; do
    if [[ ! -f $here/$bug.patch ]]; then
        echo "usage: $0 [BUG]..., where BUG is one of: ${all[*]}" >&2
        exit 2
    fi
done

# The copies get new times, so cargo trusts nothing that an earlier run left.
rm -rf "$tree" "$logs"
mkdir -p "$tree" "$logs"
tar -C "$root" --exclude=target --exclude=.git --exclude-caches-all -c . | tar -C "$tree" -xm

for bug in "${all[@]}"; do
    plant "$bug" --dry-run >&2 || fail "$bug.patch no longer applies"
done
echo "all ${#all[@]} patches apply"

build unpatched || fail "the copy does not compile; see $logs/unpatched.build"
mapfile -t spaces < <(for bug in "${bugs[@]}"; do echo "--space=$(space_of "$bug")"; done | sort -u)
found=$(check unpatched "${spaces[@]}" && simulate unpatched)
[[ -z $found ]] || fail "the copy fails with no bug in it: $found"
echo "with no bug, the model checker and the simulator find nothing"

survivors=()
for bug in "${bugs[@]}"; do
    printf '\n%s: %s\n' "$bug" "$(head -n 1 "$patches/$bug.patch")"
    plant "$bug"
    build "$bug" || fail "$bug does not compile; see $logs/$bug.build"
    space=$(space_of "$bug")
    checked=$(check "$bug" --space "$space")
    simulated=$(simulate "$bug")
    scenario=$(scenario_of "$bug") staged=
    if [[ -n $scenario ]]; then
        staged=$(verdict "$bug.scenario" sim "$tree/harness/scenarios/$scenario.toml")
    fi
    if [[ -n $checked ]]; then
        "$rerail" replay "$logs/$bug.trace" >"$logs/$bug.replay" 2>&1 ||
            fail "the counterexample of $bug does not replay; see $logs/$bug.replay"
    fi
    checked=${checked#violation: }
    echo "  model checker, in $space: ${checked:-nothing}"
    echo "  simulator, seeds $seeds: ${simulated:-nothing}"
    [[ -z $scenario ]] || echo "  simulator, $scenario: ${staged:-nothing}"
    [[ -n $checked$simulated$staged ]] || survivors+=("$bug")
    uproot "$bug"
done

echo
((${#survivors[@]} == 0)) || fail "these bugs survive: ${survivors[*]}"
echo "all ${#bugs[@]} planted bugs are caught; the reports and traces are in $logs"
