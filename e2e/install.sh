#!/usr/bin/env bash
# Usage: install.sh PROGRAM...
# Installs those of the programs that are not on PATH, or says in one message what to install.
set -euo pipefail
. "$(dirname "$0")/settings.sh"

installable() {
    case $1 in
    cargo | cargo-*) false ;;
    helm) have micromamba ;;
    *) can_use_apt ;;
    esac
}

# What a person would ask for.
package() {
    case $1 in
    cargo) echo "Rust (with rustup)" ;;
    cargo-clippy) echo "clippy (rustup component add clippy)" ;;
    cargo-fmt) echo "rustfmt (rustup component add rustfmt)" ;;
    busybox) echo busybox-static ;;
    cc | c++) echo build-essential ;;
    nghttp) echo nghttp2-client ;;
    prlimit | taskset) echo util-linux ;;
    *) echo "$1" ;;
    esac
}

apt_install() {
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends --no-upgrade --no-remove "$@" >/dev/null
}

# Installing a server's package would also enable and start it. So only its libraries are installed, and the
# program is taken out of the package.
unpack_server() {
    local dependencies libraries
    dependencies=$(apt-cache depends --important "$1")
    mapfile -t libraries <<<"$(grep -oP 'Depends: \Kz?lib\S+' <<<"$dependencies")"
    apt_install "${libraries[@]}"
    unpack "$1"
}

unpack() {
    local name
    name=$(package "$1")
    (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User=root "$name" && dpkg-deb --extract "$name"_*.deb "$1")
    install -D "$(find "$scratch/$1" -type f -path "*bin/$1")" "$BIN/$1"
}

missing=() manual='' apt_updated=''
for program; do
    have "$program" && continue
    missing+=("$program")
    installable "$program" || manual+="${manual:+, }$(package "$program")"
done
[ -z "$manual" ] || die "install these and try again: $manual"
[ ${#missing[@]} != 0 ] || exit 0

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
for program in "${missing[@]}"; do
    if [ "$program" = helm ]; then
        conda_install helm "kubernetes-helm=$HELM_VERSION"
        mkdir -p "$BIN"
        ln -sf ../.tools/helm/bin/helm "$BIN"
        continue
    fi
    say "Installing $program"
    [ -n "$apt_updated" ] || apt-get update -qq
    apt_updated=yes
    case $program in
    busybox) unpack "$program" ;;
    nginx | haproxy) unpack_server "$program" ;;
    *) apt_install "$(package "$program")" ;;
    esac
done
