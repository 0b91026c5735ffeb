#!/usr/bin/env bash
# Builds the disk that `make test-boot` starts: Debian Bookworm on x86-64, with the first release
# installed by its own installer and holding the data that it stored. Needs Debian and root.
set -euo pipefail
cd "$(dirname "$0")/../.."
. tools/stacks.sh

FIRST_RELEASE=92a037b
WORK=$PWD/.cache/boot
ROOT=$WORK/root

# The CPU in QEMU is not this one, and kernels for a generic one run on both.
in_root() {
    # shellcheck disable=SC2016 # The inner shell expands them.
    unshare --mount --pid --fork --mount-proc="$ROOT/proc" sh -c \
        'mount --rbind /dev "$0/dev" && exec chroot "$0" "$@"' "$ROOT" \
        env -u PYTHONPATH -u CORK_CACHE PATH=/usr/sbin:/usr/bin NUMBA_CPU_NAME=generic "$@"
}

install_debian() {
    rm -rf "$ROOT"
    mkdir -p "$WORK"
    local packages=systemd-sysv,udev,dbus,kmod,polkitd,ca-certificates,linux-image-amd64
    mmdebstrap --quiet --variant=apt --include="$packages,initramfs-tools,zstd" \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='force-unsafe-io' \
        --essential-hook="mkdir -p $ROOT/etc/initramfs-tools/conf.d" \
        --essential-hook="echo MODULES=list >$ROOT/etc/initramfs-tools/conf.d/small" \
        --essential-hook="printf '%s\n' virtio_pci virtio_blk ext4 >$ROOT/etc/initramfs-tools/modules" \
        --dpkgopt='force-confold' bookworm "$ROOT"
    echo "/dev/vda / ext4 defaults 0 0" >"$ROOT/etc/fstab"
}

install_first_release() {
    mkdir -p "$ROOT/srv/first-release"
    git archive $FIRST_RELEASE | tar --extract -C "$ROOT/srv/first-release"
    # Its libraries are fetched out here, where this machine's pip is set up.
    "$CORK_LAPTOP_PYTHON" -m pip download --quiet --only-binary :all: --python-version 3.11 \
        --dest "$ROOT/srv/wheels" "${NUMPY[3.11]}" "${RUNTIME[3.11]}" hatchling \
        click flask numba pillow pyserial waitress
    in_root env PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv/wheels PIP_CERT= \
        bash /srv/first-release/tools/install-pi.sh --kiosk
    in_root apt-get clean
    rm -rf "$ROOT/srv/wheels" "$ROOT/srv/first-release"
}

[ "$(id -u)" = 0 ] || fail "this needs root; run it with sudo"
for program in mmdebstrap qemu-system-x86_64 mcopy; do
    command -v $program >/dev/null || { apt-get -qq update &&
        apt-get -qq install --no-install-recommends mmdebstrap qemu-system-x86 mtools; }
done
if [ ! -f "$WORK/first-release.img" ]; then
    install_debian
    install_first_release
    cp -L "$ROOT/vmlinuz" "$ROOT/initrd.img" "$WORK"
    mke2fs -q -F -t ext4 -d "$ROOT" "$WORK/draft.img" 6G
    mv "$WORK/draft.img" "$WORK/first-release.img"
    rm -rf "$ROOT"
fi
