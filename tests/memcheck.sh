#!/bin/bash
# Runs the drivers' tests under a memory checker. A bad access or a leak fails it.
#
#   tests/memcheck.sh           the cheaper ones under valgrind, as `cargo test` has built them
#   tests/memcheck.sh --full    all under AddressSanitizer, which takes a build of its own
#
# The tests that need root are skipped without it. Those of verbs and uDAPL run only in the guest.
set -euo pipefail
cd "$(dirname "$0")/.."

leaks_on_purpose=a_send_outlives_its_handle
skipped=()

skip() {
    echo "skipped: $1, as $2"
    skipped+=(--skip "$1")
}

# Takes one more option for valgrind, and those for cargo.
valgrind_runs() {
    local valgrind="valgrind --quiet --error-exitcode=1 --fair-sched=yes $1"
    valgrind+=' --show-leak-kinds=definite --errors-for-leak-kinds=definite'
    cargo test --config "target.'cfg(unix)'.runner = '$valgrind'" --no-fail-fast "${@:2}"
}

under_valgrind() {
    skip "$leaks_on_purpose" "it leaks a request on purpose"
    skip a_sender_that_polls_shares_the_copying "valgrind runs one thread at a time"
    skip where_attaching_is_forbidden "it takes minutes under valgrind"
    skip h5_a_busy_peer "valgrind's pauses outlast its timeouts"
    valgrind_runs --leak-check=full --test messages --test peers --test requests --test shared_memory \
        --example unix_sockets -- "${skipped[@]}" --skip processes::
    # The child of a fork has lost its other threads, and all that they held looks leaked.
    valgrind_runs --leak-check=no --test fork
    valgrind_runs --leak-check=no --test shared_memory -- "${skipped[@]}" processes::
}

under_address_sanitizer() {
    # The first lets stable Rust take the flag. rustix must call libc, or the buffers of system calls go unchecked.
    export RUSTC_BOOTSTRAP=1 RUSTFLAGS='-Zsanitizer=address --cfg rustix_use_libc'
    export RUSTDOCFLAGS=$RUSTFLAGS
    # With a target named, build scripts and macros are built without the flags.
    local test=(cargo test --package rerail-drivers --no-fail-fast --target "$(rustc --print host-tuple)"
        --target-dir "${CARGO_TARGET_DIR:-target}/ci/memcheck")
    "${test[@]}" -- --skip "$leaks_on_purpose"
    ASAN_OPTIONS=detect_leaks=0 "${test[@]}" --test messages "$leaks_on_purpose"
    if ((EUID == 0)); then
        "${test[@]}" --test shared_memory -- --ignored
        # Freed memory is held back, and the soak would take that for growth.
        ASAN_OPTIONS=quarantine_size_mb=8 "${test[@]}" --test soak -- --ignored
    else
        echo "skipped: the soak, and the tests of other users and namespaces, as they need root"
    fi
}

case ${1:-} in
'') under_valgrind ;;
--full) under_address_sanitizer ;;
*)
    echo "usage: tests/memcheck.sh [--full]" >&2
    exit 2
    ;;
esac
