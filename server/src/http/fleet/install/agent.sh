#!/bin/sh
# Downloads the agent for this PC from one grid, verifies it, installs it, and runs its `join` with the arguments.
# The server fills in the words between at signs. Nothing runs until the last line, in case the download is cut off.
set -eu

fail() {
    echo "error: $1" >&2
    exit 1
}

main() {
    [ $# -gt 0 ] || fail "give the join link"
    platform=$(uname -sm | tr '[:upper:] ' '[:lower:]-' | sed 's/darwin/macos/; s/arm64/aarch64/')
    # Each line has a platform, the checksum of its agent, and the name of that file.
    build=$(echo '@BUILDS@' | grep "^$platform ") || fail "this grid offers no agent for $platform; ask its admin for one"
    checksum=$(echo "$build" | cut -d ' ' -f 2)

    if [ "$(id -u)" = 0 ]; then folder=/usr/local/bin; else folder=$HOME/.local/bin; fi
    mkdir -p "$folder"
    draft=$(mktemp "$folder/.idlegrid-agent.XXXXXX")
    trap 'rm -f "$draft"' EXIT
    echo "Downloading the agent for $platform" >&2
    curl @CURL_OPTIONS@ --retry 3 -o "$draft" @BUILDS_URL@"${build##* }"
    found=$({ sha256sum "$draft" 2>/dev/null || shasum -a 256 "$draft"; } | tr -d '\134' | cut -c 1-64)
    [ "$found" = "$checksum" ] || fail "the download is damaged: its checksum is $found, and not $checksum"
    chmod 755 "$draft"
    mv -f "$draft" "$folder/idlegrid-agent"
    echo "Installed $folder/idlegrid-agent" >&2

    # Standard input is this script, so the questions are asked on the terminal. With none, they get their defaults.
    if (: </dev/tty) 2>/dev/null; then
        "$folder/idlegrid-agent" join "$@" </dev/tty
    else
        "$folder/idlegrid-agent" join --yes "$@" </dev/null
    fi
}

main "$@"
