#!/usr/bin/env bash
# Sets up or upgrades a rig on 64-bit Pi OS, Bookworm or Trixie. It is safe to run again.
#
# Each run builds a new release beside the one in use, tests it, and switches one link.
# Run from a bundle that `cork bundle` made, it needs no network.
# Settings, models, calibrations and the log lie elsewhere, and are never touched.
set -euo pipefail
umask 022

SOURCE=$(cd "$(dirname "$0")/.." && pwd)
FILES=$SOURCE/tools/pi
WHEELS=$SOURCE/wheels
HOME_DIR=/opt/corkgrade
SETTINGS=/etc/corkgrade/rig.toml
BOOT=/boot/firmware
USAGE="usage: sudo $0 [--kiosk]   (--kiosk shows the panel on the Pi's own screen)"
# Bookworm's cage exits without xwayland, though it does not depend on it.
KIOSK_PACKAGES=(cage chromium fonts-dejavu-core kbd libpam-systemd xwayland)

kiosk=false
needs_reboot=false
step="starting"

fail() {
    trap - EXIT
    echo "install-pi: $*" >&2
    exit 2
}

begin() {
    step=$1
    echo "== $step"
}

is_pi() { [ -f $BOOT/config.txt ]; }

is_bundle() { [ -d "$WHEELS" ]; }

# Prints those of its arguments that are not installed.
missing_packages() {
    local package
    for package; do
        dpkg-query --show --showformat '${Status}' "$package" 2>/dev/null |
            grep -q 'ok installed' || echo "$package"
    done
}

# Replaces a file with standard input, whole or not at all.
put() {
    mkdir -p "$(dirname "$1")"
    cat >"$1.new"
    sync "$1.new"
    mv "$1.new" "$1"
}

check_machine() {
    [ "$(id -u)" = 0 ] || fail "this needs root; run it with sudo"
    grep -Eqx 'VERSION_CODENAME=(bookworm|trixie)' /etc/os-release ||
        fail "this system is neither Bookworm nor Trixie; write Pi OS Lite (64-bit) to the card"
    [ "$(getconf LONG_BIT)" = 64 ] ||
        fail "this system is 32-bit; write Pi OS Lite (64-bit) to the card"
    mkdir -p $HOME_DIR/releases
    exec 9>$HOME_DIR/lock
    flock -n 9 || fail "another installation is running; wait for it"
}

install_packages() {
    begin "installing system packages"
    local packages=(python3-venv python3-numpy polkitd)
    if is_pi; then
        packages+=(python3-picamera2 python3-rpi-lgpio)
    else
        echo "This is no Pi, so it gets no camera, pins or serial port."
    fi
    export DEBIAN_FRONTEND=noninteractive
    # Finishes what a power cut interrupted.
    dpkg --configure --pending
    if is_bundle && [ -z "$(missing_packages "${packages[@]}")" ]; then
        # The rig grades without its screen, so what that lacks does not stop an offline upgrade.
        if ! $kiosk || [ -z "$(missing_packages "${KIOSK_PACKAGES[@]}")" ]; then return; fi
        apt_install "${KIOSK_PACKAGES[@]}" ||
            echo "The Pi's own screen needs more packages; run this again when the Pi is online."
        return
    fi
    if $kiosk; then packages+=("${KIOSK_PACKAGES[@]}"); fi
    apt_install "${packages[@]}"
}

apt_install() { apt-get update -qq && apt-get install -qq --no-install-recommends "$@"; }

add_user() {
    local user=$1 group
    id "$user" &>/dev/null ||
        useradd --system --user-group --home-dir "/var/lib/$user" --shell /usr/sbin/nologin "$user"
    for group in "${@:2}"; do
        if getent group "$group" >/dev/null; then usermod -aG "$group" "$user"; fi
    done
    [ -d "/var/lib/$user" ] || install -d -m 750 -o "$user" -g "$user" "/var/lib/$user"
}

prepare_account() {
    begin "preparing the rig's account and settings"
    add_user corkgrade video gpio dialout
    # The settings may hold the panel's PIN.
    install -d -m 750 -g corkgrade "$(dirname $SETTINGS)"
    [ -f $SETTINGS ] || put $SETTINGS <"$FILES/rig.toml"
}

build_release() {
    begin "installing Corkgrade"
    release=$(mktemp -d "$HOME_DIR/releases/$(date +%Y%m%d)-XXXX")
    chmod 755 "$release"
    # apt's picamera2 must be visible, and breaks under any NumPy but apt's.
    /usr/bin/python3 -m venv --system-site-packages "$release"
    /usr/bin/python3 -I -c 'import numpy; print("numpy==" + numpy.__version__)' >"$release/numpy.txt"
    local origin=() corkgrade=("$SOURCE")
    if is_bundle; then
        origin=(--no-index --find-links "$WHEELS")
        corkgrade=("$WHEELS"/corkgrade-*.whl)
    fi
    "$release/bin/pip" install --quiet --only-binary :all: "${origin[@]}" \
        --constraint "$release/numpy.txt" --requirement "$FILES/requirements.txt"
    "$release/bin/pip" install --quiet --no-deps "${origin[@]}" "${corkgrade[@]}"
}

test_release() {
    begin "compiling and testing it, which takes some minutes"
    env -u CORK_CACHE "$release/bin/cork-rig" check --software >/dev/null || true
    runuser -u corkgrade -- "$release/bin/cork-rig" check --software
    if is_pi; then runuser -u corkgrade -- "$release/bin/python" -c 'import picamera2'; fi
}

free_serial_port() {
    begin "setting up the serial port and the pins"
    if ! grep -q '^# Corkgrade' $BOOT/config.txt; then
        cat $BOOT/config.txt "$FILES/config.txt" | put $BOOT/config.txt
        needs_reboot=true
    fi
    local console='console=(serial0|ttyAMA0),[0-9a-z]+ ?'
    if grep -Eq "$console" $BOOT/cmdline.txt; then
        sed -E "s/$console//g" $BOOT/cmdline.txt | put $BOOT/cmdline.txt
        needs_reboot=true
    fi
    systemctl --quiet mask serial-getty@ttyAMA0.service hciuart.service
}

install_services() {
    begin "installing the service"
    put /etc/systemd/system/corkgrade.service <"$FILES/corkgrade.service"
    put /etc/systemd/system.conf.d/corkgrade.conf <"$FILES/watchdog.conf"
    put /etc/polkit-1/rules.d/50-corkgrade.rules <"$FILES/poweroff.rules"
    put /etc/udev/rules.d/90-corkgrade-stick.rules <"$FILES/usb-stick.rules"
    services=(corkgrade.service)
    if $kiosk; then
        add_user corkgrade-kiosk video render input
        local port
        port=$("$release/bin/python" -c "import pathlib, cork_device.config as settings
print(settings.load_settings(pathlib.Path('$SETTINGS')).panel.port)")
        sed "s/@PORT@/$port/" "$FILES/corkgrade-kiosk.service" |
            put /etc/systemd/system/corkgrade-kiosk.service
        services+=(corkgrade-kiosk.service)
    fi
}

switch_release() {
    begin "switching to the new release"
    local previous old
    previous=$(readlink $HOME_DIR/current || true)
    # All of it is on the card before the link points to it.
    sync --file-system "$release"
    ln -sfn "$release" $HOME_DIR/next
    mv -T $HOME_DIR/next $HOME_DIR/current
    ln -sfn $HOME_DIR/current/bin/cork-rig /usr/local/bin/cork-rig
    systemctl --quiet enable "${services[@]}"
    sync --file-system $HOME_DIR
    # The rig may still be running from the previous one.
    for old in "$HOME_DIR"/releases/*; do
        [ "$old" = "$release" ] || [ "$old" = "$previous" ] || rm -rf "$old"
    done
}

start_services() {
    if $needs_reboot || [ ! -d /run/systemd/system ]; then
        echo "Installed. The rig starts at the next boot: sudo reboot"
        return
    fi
    begin "starting the rig"
    systemctl daemon-reload
    systemctl restart "${services[@]}"
    echo "Installed, and the rig is running."
}

main() {
    case "$*" in
    "") ;;
    --kiosk) kiosk=true ;;
    -h | --help) echo "$USAGE" && return ;;
    *) fail "$USAGE" ;;
    esac
    if [ -f /etc/systemd/system/corkgrade-kiosk.service ]; then kiosk=true; fi
    check_machine
    cd /
    trap 'echo "install-pi: stopped while $step; mend what is said above and run this again" >&2' EXIT
    install_packages
    prepare_account
    build_release
    test_release
    if is_pi; then free_serial_port; fi
    install_services
    switch_release
    start_services
    trap - EXIT
}

main "$@"
