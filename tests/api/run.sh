#!/bin/bash
# Fails, with the difference, if the public API, the command's flags or its reports' keys are not as listed in tests/api.
#
#   tests/api/run.sh [--rewrite]
#
# --rewrite takes them as they are. It needs jq, and what the features verbs and udapl need to build.
set -euo pipefail
cd "$(dirname "$0")/../.."
if [[ $* != '' && $* != --rewrite ]]; then
    echo "usage: tests/api/run.sh [--rewrite]" >&2
    exit 2
fi
target=${CARGO_TARGET_DIR:-$PWD/target}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# JSON is an unstable output. Only rustdoc is told to allow it, or cargo would build everything anew.
cat >"$scratch/rustdoc" <<'END'
#!/bin/sh
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
END
chmod +x "$scratch/rustdoc"
rm -f "$target"/doc/rerail_*.json
RUSTDOC=$scratch/rustdoc RUSTDOCFLAGS='-Z unstable-options --output-format json' \
    cargo doc --workspace --no-deps --all-features --lib
for crate in core drivers harness; do
    cargo run --quiet -p rerail-api -- "rerail_$crate" "$target/doc/rerail_$crate.json" \
        >"$scratch/$crate.txt"
done

# This builds the command with the features that `cargo test` has, and so seldom anew.
cargo test --no-run --test model
rerail=$target/debug/rerail
for command in '' $("$rerail" -h | sed -En '/^  help /d; s/^  ([a-z]+) .*/\1/p'); do
    # Of each argument, all but its description.
    "$rerail" ${command:+"$command"} -h | sed -En '
        /^Usage: /p
        /^ +[-<[]/ {
            s/^ +//; t stripped
            :stripped
            s/  +.*( \[possible values: .*)/\1/; t keep
            s/  +.*( \[default: [^] ]*\]).*/\1/; t keep
            s/  .*//
            :keep
            s/^/    /p
        }'
done >"$scratch/command.txt"

# Prints the keys of the JSON on standard input, each with its path.
keys_of() {
    jq -r --arg name "$1" 'paths | select(last | strings) | map(strings) | "\($name): \(join("."))"' |
        LC_ALL=C sort -u
}
rail=(--rail tcp:127.0.0.1)
rails=("${rail[@]}" --rail tcp:127.0.0.2)
port=$((20000 + $$ % 10000))
export RERAIL_LOG=error
head -c 4M /dev/zero >"$scratch/file"
{
    "$rerail" rails "${rail[@]}" --json | keys_of rails
    "$rerail" demo "$scratch/file" --json | keys_of demo
    "$rerail" recv "${rail[@]}" --listen "127.0.0.1:$port" /dev/null --json |
        keys_of recv >"$scratch/recv" &
    "$rerail" send "${rail[@]}" --to "127.0.0.1:$port" "$scratch/file" --json | keys_of send
    wait $!
    cat "$scratch/recv"
    "$rerail" bench "${rails[@]}" --size 8 --seconds 0.01 --json \
        latency rate bandwidth matching recovery recording peers idle | keys_of bench
    "$rerail" sim harness/scenarios/bfo-abort-last-rail-for-good.toml --json | keys_of sim
    "$rerail" sim --random --seeds 0..1 --trace "$scratch/trace" --json | keys_of 'sim --random'
    "$rerail" check --space get --faults 0 --json | keys_of check
    "$rerail" replay "$scratch/trace" --json | keys_of replay
} >"$scratch/reports.txt"

if [[ $* == --rewrite ]]; then
    cp "$scratch"/*.txt tests/api
    exit
fi
changed=false
for listing in core drivers harness command reports; do
    diff -u "tests/api/$listing.txt" "$scratch/$listing.txt" || changed=true
done
if $changed; then
    echo "The public interface has changed. If docs/security.md allows that, run $0 --rewrite" >&2
    exit 1
fi
echo "The public interface is as listed."
