#!/bin/bash
# Two hosts on one machine: the network namespaces NAME-a and NAME-b, joined by the veth rails
# rail0 and rail1. On rail N, a is 10.71.N.1 and fd71:N::1, and b is 10.71.N.2 and fd71:N::2.
# Needs root, iproute2 and nftables.
#
#   network.sh NAME create [RATE [RATE]]
#                                   RATE limits each rail from a to b, as in 400mbit; a second is rail1's
#   network.sh NAME cut N HOW       HOW is down, drop, drop-forth (a to b), drop-back or reset
#   network.sh NAME cut-after N BYTES
#                                   drop-forth, from when b has received so much more on rail N
#   network.sh NAME damage N        changes two bytes in every 50th large packet from a on rail N
#   network.sh NAME lose N PERCENT  drops so many of the packets on rail N, at random
#   network.sh NAME slow N RATE     limits rail N in both directions
#   network.sh NAME mend N          undoes a cut, or losses
#   network.sh NAME move N HOST     gives host a or b another IPv4 address on rail N: 10 higher
#   network.sh NAME twin            gives each host a bridge of its own at 172.17.0.1
#   network.sh NAME control         adds the veth control, never cut: a is 10.71.9.1 and b 10.71.9.2
#   network.sh NAME congestion CC   gives later connections on the rails this congestion control
#   network.sh NAME remove
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

a=$1-a
b=$1-b

create() {
    local rates=("${1:-}" "${2:-${1:-}}") rail host
    for host in "$a" "$b"; do
        ip netns add "$host"
        ip -n "$host" link set lo up
        ip netns exec "$host" sh -c 'echo 1 >/proc/sys/net/ipv6/conf/all/keep_addr_on_down'
    done
    for rail in 0 1; do
        ip -n "$a" link add "rail$rail" type veth peer name "rail$rail" netns "$b"
        set_up_rail "$a" "$rail" 1
        set_up_rail "$b" "$rail" 2
        if [[ ${rates[rail]} ]]; then
            tc -n "$a" qdisc add dev "rail$rail" root tbf rate "${rates[rail]}" burst 128k latency 50ms
        fi
    done
    wait_for_carriers "$a"
    wait_for_carriers "$b"
}

# The kernel can take a second to notice that a veth has a carrier.
wait_for_carriers() {
    for _ in {1..1000}; do
        if [[ $(ip -n "$1" -brief link show type veth) == *' UP '*' UP '* ]]; then return; fi
        sleep 0.02
    done
    fail "the rails of $1 did not come up"
}

set_up_rail() {
    local host=$1 rail=$2 number=$3
    ip -n "$host" address add "10.71.$rail.$number/24" dev "rail$rail"
    ip -n "$host" address add "fd71:$rail::$number/64" dev "rail$rail" nodad
    ip -n "$host" link set "rail$rail" up
    ip netns exec "$host" nft "add table inet cuts;
        add chain inet cuts rail$rail { type filter hook input priority 0; }"
}

# Packets are stopped as they arrive, so that their sender's kernel learns nothing.
stop_arrivals() {
    local host=$1 rail=$2
    shift 2
    ip netns exec "$host" nft add rule inet cuts "rail$rail" iifname "rail$rail" "$@"
}

cut_rail() {
    local rail=$1 how=$2 host
    case $how in
    down) ip -n "$a" link set "rail$rail" down ;;
    drop-forth) stop_arrivals "$b" "$rail" drop ;;
    drop-back) stop_arrivals "$a" "$rail" drop ;;
    drop)
        cut_rail "$rail" drop-forth
        cut_rail "$rail" drop-back
        ;;
    reset)
        for host in "$b" "$a"; do
            stop_arrivals "$host" "$rail" 'tcp flags & rst == 0' reject with tcp reset
        done
        ;;
    *) fail "unknown cut: $how" ;;
    esac
}

# A veth has no use for TCP's checksum, so nothing notices this.
damage_rail() {
    ip netns exec "$a" nft "add chain inet cuts damage { type filter hook postrouting priority 0; };
        add rule inet cuts damage oifname rail$1 meta l4proto tcp meta length gt 1400 \
            numgen inc mod 50 == 0 @th,8000,16 set 0x5a5a"
}

lose_packets() {
    local host
    for host in "$a" "$b"; do
        stop_arrivals "$host" "$1" numgen random mod 100 lt "$2" drop
    done
}

slow_down() {
    local host
    for host in "$a" "$b"; do
        tc -n "$host" qdisc replace dev "rail$1" root tbf rate "$2" burst 16k latency 400ms
    done
}

mend_rail() {
    local rail=$1 host
    ip -n "$a" link set "rail$rail" up
    for host in "$a" "$b"; do
        ip netns exec "$host" nft flush chain inet cuts "rail$rail"
    done
}

move_address() {
    local rail=$1 host=$a number=1
    if [[ $2 == b ]]; then host=$b number=2; fi
    ip -n "$host" address delete "10.71.$rail.$number/24" dev "rail$rail"
    ip -n "$host" address add "10.71.$rail.$((number + 10))/24" dev "rail$rail"
}

add_twin_subnets() {
    local host
    for host in "$a" "$b"; do
        ip -n "$host" link add twin up type bridge
        ip -n "$host" address add 172.17.0.1/16 dev twin
    done
}

add_control() {
    ip -n "$a" link add control up type veth peer name control netns "$b"
    ip -n "$b" link set control up
    ip -n "$a" address add 10.71.9.1/24 dev control
    ip -n "$b" address add 10.71.9.2/24 dev control
}

# A namespace's sysctl takes only those that the machine allows all users, and a route takes any.
choose_congestion_control() {
    local host number=0 rail
    for host in "$a" "$b"; do
        number=$((number + 1))
        for rail in 0 1; do
            ip -n "$host" route replace "10.71.$rail.0/24" dev "rail$rail" src "10.71.$rail.$number" congctl "$1"
            ip -n "$host" route replace local "10.71.$rail.$number" dev "rail$rail" congctl "$1"
        done
    done
}

remove() {
    local host
    for host in "$a" "$b"; do
        if [[ -e /run/netns/$host ]]; then ip netns delete "$host"; fi
    done
}

fail() {
    echo "network.sh: $1" >&2
    exit 2
}

case $2 in
create) create "${@:3}" ;;
cut) cut_rail "$3" "$4" ;;
cut-after) stop_arrivals "$b" "$3" quota over "$4" bytes drop ;;
damage) damage_rail "$3" ;;
lose) lose_packets "$3" "$4" ;;
slow) slow_down "$3" "$4" ;;
mend) mend_rail "$3" ;;
move) move_address "$3" "$4" ;;
twin) add_twin_subnets ;;
control) add_control ;;
congestion) choose_congestion_control "$3" ;;
remove) remove ;;
*) fail "unknown action: $2" ;;
esac
