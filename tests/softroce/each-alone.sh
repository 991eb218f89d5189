#!/bin/bash
# Runs each test that the options select in a process of its own: each-alone.sh BINARY [OPTION]...
# Once a process has used the cma provider, librdmacm keeps devices open, and none can be unplugged.
set -euo pipefail

tests=$("$@" --list --format terse | sed -n 's/: test$//p')
[[ $tests ]] || { echo "each-alone.sh: no test is selected" >&2; exit 2; }
failed=()
for test in $tests; do
    start=$SECONDS
    if output=$("$1" --include-ignored --exact "$test" 2>&1); then
        echo "$test: passed in $((SECONDS - start)) s"
    else
        printf '%s: FAILED with status %s\n%s\n' "$test" $? "$output"
        dmesg | grep -E -A1 'segfault|traps:|Out of memory' || true
        failed+=("$test")
        # A test that was aborted has not mended the rails.
        for mend in plug up pass ipv4 ipv6; do rail "$mend" a0 b0 a1 b1; done
    fi
done
((${#failed[@]} == 0)) || { echo "failed: ${failed[*]}"; exit 1; }
