# shellcheck shell=bash
# Sourced by the other scripts: finds out which Debian or Ubuntu packages are missing, and installs them.
# A need is written PACKAGE:THING, where the thing is a program, a whole path or, if it ends in .h, a header.

say() {
    printf '%s\n' "$*" >&2
}

have() {
    case $1 in
    /*) [ -e "$1" ] ;;
    *.h) printf '#include <%s>\n' "$1" | cc -E -x c - >/dev/null 2>&1 ;;
    *) command -v "$1" >/dev/null ;;
    esac
}

have_gpu() {
    compgen -G '/dev/nvidia[0-9]*' >/dev/null || nvidia-smi -L >/dev/null 2>&1
}

apt_get() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@" >&2
}

can_install() {
    have apt-get && { [ "$(id -u)" = 0 ] || have sudo; }
}

# One unreachable source need not stop us: installing fails later if it mattered.
update_lists() {
    [ -n "${lists_updated-}" ] || apt_get update || true
    lists_updated=1
}

missing_packages() {
    local need
    for need; do
        have "${need#*:}" || printf '%s\n' "${need%%:*}"
    done
}

# Installs what is missing of these, or ends the script.
require() {
    local missing
    mapfile -t missing < <(missing_packages "$@")
    [ ${#missing[@]} -gt 0 ] || return 0
    say "These packages are missing: ${missing[*]}"
    if ! can_install; then
        say "Install them, or their equivalents on your system, and run this again."
        exit 1
    fi
    say "Installing them with apt-get."
    update_lists
    apt_get install -y --no-install-recommends "${missing[@]}" || exit 1
}

# Like require, but does nothing and fails if the distribution does not offer them all.
prefer() {
    local missing package
    mapfile -t missing < <(missing_packages "$@")
    [ ${#missing[@]} -gt 0 ] || return 0
    can_install || return 1
    update_lists
    for package in "${missing[@]}"; do
        [[ $(LC_ALL=C apt-cache policy "^$package\$") =~ Candidate:\ [0-9] ]] || return 1
    done
    require "$@"
}

require_build_tools() {
    require gcc:cc g++:c++ libc6-dev:stdio.h cmake:cmake ninja-build:ninja liblua5.4-dev:lua5.4/lua.h \
        libsqlite3-dev:sqlite3.h libjansson-dev:jansson.h libxxhash-dev:xxhash.h liblzma-dev:lzma.h
    local version
    version=$(cmake --version | sed -n 's/^cmake version //p')
    if ! printf '3.25\n%s\n' "$version" | sort -C -V; then
        say "CMake $version is too old: shapecut needs 3.25. 'pip install cmake' gives a recent one."
        exit 1
    fi
}

# Without these, the tests that use shapecut from another CMake project are skipped.
offer_consumer_tools() {
    prefer make:make git:git pkg-config:pkg-config || true
}
