#!/bin/bash
# Stands in for ssh between the two hosts of network.sh. NETWORK is their name.
#
#   on_host.sh ADDRESS COMMAND...   ADDRESS is on the control veth; a shell reads COMMAND, as after ssh
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

number=${1##*.}
host=$NETWORK-a
if ((number == 2)); then host=$NETWORK-b; fi
shift
exec ip netns exec "$host" unshare --uts bash -c "hostname host$number; $*"
