# shellcheck shell=bash
# Sourced by the other scripts.

# install_packages WHAT "DEBIAN PACKAGES" "FEDORA PACKAGES"
install_packages() {
    local as_root=() debian fedora
    read -ra debian <<<"$2"
    read -ra fedora <<<"$3"
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    echo "Installing $1" >&2
    if command -v apt-get >/dev/null; then
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${debian[@]}" >/dev/null
    elif command -v dnf >/dev/null; then
        "${as_root[@]}" dnf install -y -q "${fedora[@]}"
    else
        echo "Please install $1: this script knows only apt-get and dnf." >&2
        return 1
    fi
}
