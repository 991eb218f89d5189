#!/bin/bash
# Runs the tests of the verbs and uDAPL drivers: their own on this host, and tests/rdma in one boot
# of the guest. --full takes the long forms, on both kernels.
set -euo pipefail
cd "$(dirname "$0")/../.."

vm_run=$PWD/tests/softroce/vm-run
each_alone=$PWD/tests/softroce/each-alone.sh

# Takes the kernel, the time limit, and options for the tests.
suite() {
    local runner="target.'cfg(unix)'.runner = ['$vm_run', '-k', '$1', '-t', '$2', '$each_alone']"
    cargo test --config "$runner" -p rerail-tests --features rdma --test rdma -- \
        --ignored "${@:3}"
}

cargo test -p rerail-drivers --features verbs,udapl --lib -- --include-ignored rdma:: verbs:: udapl::
# The guest's kernel has bonds and VLANs, which the host's may lack.
cargo test --config "target.'cfg(unix)'.runner = ['$vm_run']" -p rerail-tests --test networks -- \
    --ignored bonds_and_vlans
if [[ ${1-} != --full ]]; then
    suite linux-image-amd64 2400 --skip full_
    exit
fi
export SOFTROCE_FULL=1
suite linux-image-amd64 7200
suite linux-image-6.12-amd64 7200 --skip full_
