#!/bin/sh
# Installs the edgefed agent, or upgrades it, in a virtual environment of its own.
set -eu
umask 022 # The service's user must be able to read it.

usage() {
    cat <<'END'
usage: sudo sh install.sh [OPTIONS]

  --prefix DIR    Where it goes.  [default: /opt/edgefed, with a link in /usr/local/bin]
  --wheels DIR    Install from this folder alone, with no network.
  --python PATH   The Python to use: 3.11 to 3.13.  [default: found, or else supplied]
  --keras         Add TensorFlow, for `edgefed-agent run --engine keras`.
END
}

fail() {
    printf 'error: %s\n' "$1" >&2
    exit "${2:-1}"
}

say() { printf '%s\n' "$1" >&2; }

read_options() {
    prefix=/opt/edgefed link=/usr/local/bin/edgefed-agent wheels='' python='' extras=''
    while [ $# -gt 0 ]; do
        case $1 in
        --prefix | --wheels | --python) [ -n "${2:-}" ] || fail "$1 needs a value" 2 ;;
        esac
        case $1 in
        --prefix) prefix=$2 link='' && shift ;;
        --wheels) wheels=$2 && shift ;;
        --python) python=$2 && shift ;;
        --keras) extras='[keras]' ;;
        -h | --help) usage && exit ;;
        *) fail "no option $1; see --help" 2 ;;
        esac
        shift
    done
}

# The kernel's word is not enough: a Pi 4 runs a 64-bit kernel under a 32-bit system too.
find_system() {
    machine=$(uname -m) bits=$(getconf LONG_BIT) personality=env
    case $machine/$bits in
    aarch64/64 | x86_64/64) newest=13 ;;
    armv7l/32 | armv8l/32) newest=11 ;; # tflite-runtime has no wheels for a later Python.
    aarch64/32) newest=11 personality=linux32 ;; # pip then sees a 32-bit machine.
    *) fail "there is no LiteRT for $bits-bit $machine; see the systems in docs/devices.md" ;;
    esac
    glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || glibc=''
    case $machine/${glibc#glibc } in
    aarch64/2.2[0-9] | aarch64/2.3[0-3]) newest=11 ;; # There, only tflite-runtime loads.
    esac
    [ "$bits" = 64 ] || [ -z "$extras" ] || fail "--keras needs a 64-bit system" 2
    say "system: $bits-bit, on a kernel for $machine"
}

find_package() {
    package=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
    if [ -n "$wheels" ]; then
        set -- "$wheels"/edgefed-*.whl
        [ -f "$1" ] || fail "$wheels has no edgefed wheel; docs/devices.md shows how to fill it" 2
        [ $# = 1 ] || fail "$wheels has several edgefed wheels; keep one" 2
        package=$1
    elif [ ! -f "$package/pyproject.toml" ]; then
        fail "run this script from a clone of edgefed, or give --wheels" 2
    fi
}

fits() {
    "$1" -c "import struct, sys
sys.exit(not ((3, 11) <= sys.version_info[:2] <= (3, $newest) and 8 * struct.calcsize('P') == $bits))
" 2>/dev/null
}

find_python() {
    for python in python3.11 python3.12 python3.13 python3 "$prefix"/python/*/bin/python3.11; do
        if fits "$python"; then return 0; fi
    done
    return 1
}

supply_python() {
    say "this system has no fitting Python; putting 3.11 in $prefix/python"
    if [ -n "$wheels" ]; then
        set -- "$wheels"/cpython-3.11*.tar.gz
        [ -f "$1" ] || fail "put a standalone cpython-3.11*.tar.gz in $wheels, or give --python"
        mkdir -p "$prefix/python"
        tar -xzf "$1" --no-same-owner -C "$prefix/python"
        return
    fi
    if ! uv=$(command -v uv); then
        # uv is one static program, so even a Jetson Nano's Python 3.6 can fetch it.
        make_environment python3 "$prefix/bootstrap"
        "$prefix/bootstrap/bin/python" -m pip install --quiet --upgrade pip
        "$personality" "$prefix/bootstrap/bin/python" -m pip install --quiet \
            --ignore-requires-python --only-binary :all: uv
        uv=$prefix/bootstrap/bin/uv
    fi
    "$uv" python install --no-bin --install-dir "$prefix/python" 3.11 ||
        fail "could not download Python 3.11; install one, and give --python"
    rm -rf "$prefix/bootstrap"
}

make_environment() {
    "$1" -m venv "$2" || fail "cannot make a virtual environment; run: sudo apt install python3-venv"
}

pip_install() {
    # No cache, since /tmp and the card are small. No compiler, which would take a Pi hours.
    set -- --no-cache-dir --disable-pip-version-check --only-binary :all: "$@"
    [ -z "$wheels" ] || set -- --no-index --find-links "$wheels" "$@"
    "$personality" "$venv/bin/python" -m pip install "$@" >&2 ||
        fail "pip failed, for the reason above; see the systems in docs/devices.md"
}

trains() { "$venv/bin/python" -P -m edgefed_agent.trial; }

# LiteRT's wheel installs on glibc 2.27, and loads only on 2.34. Its predecessor's wheel is the
# other way round, so pip takes that one only when it is told the platform.
use_older_runtime() {
    say "trying tflite-runtime, which serves older systems"
    "$venv/bin/python" -m pip uninstall --quiet --yes ai-edge-litert ml-dtypes >&2
    pip_install --no-warn-conflicts 'numpy<2'
    packages=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
    pip_install --no-deps --upgrade --target "$packages" --platform "manylinux_2_34_$machine" \
        --platform "manylinux2014_$machine" tflite-runtime==2.14.0
}

read_options "$@"
find_system
find_package
mkdir -p "$prefix" 2>/dev/null || true
[ -w "$prefix" ] || fail "cannot write in $prefix; use sudo, or give --prefix"
prefix=$(CDPATH='' cd -- "$prefix" && pwd)
venv=$prefix/venv

if [ -n "$python" ]; then
    fits "$python" || fail "$python is not a $bits-bit Python that this system can use; 3.11 is" 2
    make_environment "$python" "$venv"
elif ! { fits "$venv/bin/python" && [ -x "$venv/bin/pip" ]; }; then
    find_python || { supply_python && find_python; } || fail "the supplied Python does not run here"
    rm -rf "$venv"
    make_environment "$python" "$venv"
fi

# An older pip does not know that armv8l runs armv7l's wheels.
[ "$bits" = 64 ] || pip_install 'pip>=24.1'
pip_install "$package$extras"
# pip passes over a wheel whose version is already there, even if its content differs.
[ -z "$wheels" ] || pip_install --quiet --force-reinstall --no-deps "$package"
trains || { [ "$bits" = 64 ] && [ -z "$extras" ] && use_older_runtime && trains; } ||
    fail "the agent cannot train here, for the reason above; see docs/devices.md"

program=$venv/bin/edgefed-agent
if [ -n "$link" ]; then
    ln -sf "$program" "$link"
    program=edgefed-agent
fi
say "installed. Next: $program join TOKEN --data FILE"
say "after an upgrade, restart the service with: sudo $program install-service"
