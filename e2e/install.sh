#!/usr/bin/env bash
# Usage: install.sh PROGRAM...
# Installs each program that is not on PATH. If it cannot, it lists in one message what to install.
set -euo pipefail
. "$(dirname "$0")/settings.sh"

ACTIONLINT_VERSION=1.7.12
DENO_VERSION=2.8.0
OAUTH2_PROXY_VERSION=7.15.1

installable() {
    case $1 in
    cargo | cargo-*) false ;;
    actionlint | deno | helm | oauth2-proxy) have micromamba ;;
    *) can_use_apt || can_use_sudo ;;
    esac
}

# sudo is used only in CI, so that a developer's machine is never changed through it without asking.
can_use_sudo() { [ "${CI:-}" = true ] && have apt-get && sudo --non-interactive true 2>/dev/null; }

apt_get() {
    local as_root=()
    [ "$EUID" = 0 ] || as_root=(sudo --non-interactive)
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
}

# Helm 3 counts as missing. The tests expect `helm --wait` to wait for a fleet, which takes Helm 4.
is_installed() {
    have "$1" && { [ "$1" != helm ] || [[ $(helm version --short) != v3.* ]]; }
}

# from_conda PROGRAM PACKAGE=VERSION
from_conda() {
    conda_install "$1" "$2"
    mkdir -p "$BIN"
    ln -sf "../.tools/$1/bin/$1" "$BIN"
}

# Prints the name of the package that has a program.
package() {
    case $1 in
    cargo) echo "Rust (with rustup)" ;;
    cargo-clippy) echo "clippy (rustup component add clippy)" ;;
    cargo-fmt) echo "rustfmt (rustup component add rustfmt)" ;;
    busybox) echo busybox-static ;;
    cc | c++) echo build-essential ;;
    helm) echo "Helm 4" ;;
    nghttp) echo nghttp2-client ;;
    promtool) echo prometheus ;;
    prlimit | taskset | unshare) echo util-linux ;;
    *) echo "$1" ;;
    esac
}

apt_install() {
    apt_get install --no-install-recommends --no-upgrade --no-remove "$@" >/dev/null
}

# Installing a server's package would also enable and start it. So only its libraries are installed,
# and the program is taken out of the package.
unpack_server() {
    local dependencies libraries
    dependencies=$(apt-cache depends --important "$(package "$1")")
    mapfile -t libraries <<<"$(grep -oP 'Depends: \Kz?lib(?!js-)\S+' <<<"$dependencies")"
    apt_install "${libraries[@]}"
    unpack "$1"
}

unpack() {
    local name
    name=$(package "$1")
    (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User=root "$name" &&
        dpkg-deb --extract "$name"_*.deb "$1")
    install -D "$(find "$scratch/$1" -type f -path "*bin/$1")" "$BIN/$1"
}

missing=() manual='' apt_updated=''
for program; do
    is_installed "$program" && continue
    missing+=("$program")
    installable "$program" || manual+="${manual:+, }$(package "$program")"
done
[ -z "$manual" ] || die "install these and try again: $manual"
[ ${#missing[@]} != 0 ] || exit 0

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
for program in "${missing[@]}"; do
    case $program in
    actionlint) from_conda actionlint "actionlint=$ACTIONLINT_VERSION"; continue ;;
    deno) from_conda deno "deno=$DENO_VERSION"; continue ;;
    helm) from_conda helm "kubernetes-helm=$HELM_VERSION"; continue ;;
    oauth2-proxy) from_conda oauth2-proxy "oauth2-proxy=$OAUTH2_PROXY_VERSION"; continue ;;
    esac
    say "Installing $program"
    [ -n "$apt_updated" ] || apt_get update
    apt_updated=yes
    case $program in
    busybox) unpack "$program" ;;
    nginx | haproxy | prometheus | promtool) unpack_server "$program" ;;
    *) apt_install "$(package "$program")" ;;
    esac
done
