#!/bin/bash
# Packages each crate, and runs `rerail demo` as installed from those packages and from git.
#
#   tests/package.sh [--full]
#
# Nothing is optimised, and the demo moves 4 MiB. Installing builds all packages but the provider's.
# --full also has cargo verify each, which needs libfabric-dev and libclang-dev, and runs the whole demo.
# What git installs is the last commit.
set -euo pipefail
cd "$(dirname "$0")/.."
crates=(rerail-core rerail-drivers rerail-harness rerail-provider)
version=$(cargo pkgid rerail-core | sed 's/.*@//')
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}/ci/package
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

case $* in
--full) verify=() file=() ;;
'')
    verify=(--no-verify) file=("$scratch/file")
    head -c 4M /dev/urandom >"$scratch/file"
    ;;
*)
    echo "usage: tests/package.sh [--full]" >&2
    exit 2
    ;;
esac

# Cargo takes a packaged crate for unchanged as long as its version is. So what it has unpacked
# from its temporary registry must go, and what it has built from that.
rm -rf "${CARGO_HOME:-$HOME/.cargo}"/registry/src/-*/rerail-{core,drivers}-"$version"
if [[ -d $CARGO_TARGET_DIR ]]; then
    find "$CARGO_TARGET_DIR" -maxdepth 3 \( -name 'rerail*' -o -name 'librerail*' \) -prune -exec rm -r {} +
fi

echo "each crate is packaged with no warning"
cargo package --locked --allow-dirty --color never "${verify[@]}" "${crates[@]/#/--package=}" 2>&1 |
    tee "$scratch/log"
if grep '^warning' "$scratch/log"; then exit 1; fi
for crate in "${crates[@]}"; do
    tar -C "$scratch" -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate"
    for name in LICENSE-APACHE LICENSE-MIT README.md; do
        cmp "$name" "$scratch/$crate-$version/$name"
    done
done

install_and_run() {
    cargo install --locked --force --debug --root "$scratch/root" "$@"
    env -u RERAIL_RAILS "$scratch/root/bin/rerail" demo "${file[@]}"
}

echo "the demo runs as installed from the packages"
(
    cd "$scratch/rerail-harness-$version"
    # The other two are not in a registry, so the lock file must learn where they are.
    patches=()
    for crate in rerail-core rerail-drivers; do
        patches+=(--config "patch.crates-io.$crate.path='$scratch/$crate-$version'")
    done
    cargo update "${patches[@]}" rerail-core rerail-drivers
    install_and_run "${patches[@]}" --path .
)

echo "the demo runs as installed from git"
install_and_run --git "file://$PWD" --rev "$(git rev-parse HEAD)" rerail-harness
