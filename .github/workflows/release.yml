name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix: &systems
        include:
          - { runner: ubuntu-24.04, platform: linux-x86_64 }
          - { runner: ubuntu-24.04-arm, platform: linux-aarch64 }
          - { runner: windows-2025, platform: windows-x86_64 }
          - { runner: macos-15, platform: macos-aarch64 }
          - { runner: macos-15-intel, platform: macos-x86_64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      CARGO_PROFILE_RELEASE_STRIP: "true"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - &install-rust
        name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)".*/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          rustup override set "$version"
      - name: Install micromamba, for a compiler with an old C library
        if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
      - name: Build
        run: |
          folder=$(scripts/build-release)
          mkdir programs
          find "$folder" -maxdepth 1 -type f \( -name idlegrid -o -name idlegrid-agent -o -name 'idlegrid*.exe' \) -exec cp {} programs \;
      - uses: actions/upload-artifact@v4
        with:
          name: programs-${{ matrix.platform }}
          path: programs

  # Each system's packages carry the agents of all the others.
  pack:
    needs: build
    strategy:
      fail-fast: false
      matrix: *systems
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - *install-rust
      - uses: actions/download-artifact@v5
        with:
          pattern: programs-*
          path: built
      - name: Pack
        run: |
          chmod +x built/*/*
          mkdir agents
          for agent in built/*/idlegrid-agent*; do
              folder=${agent%/*}
              cp "$agent" "agents/idlegrid-agent-${folder#*programs-}${agent##*/idlegrid-agent}"
          done
          scripts/package --programs "built/programs-$PLATFORM" --agents agents
          cp agents/*-"$PLATFORM"* target/dist
      - name: Try the Debian packages
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y ./target/dist/*.deb
          curl --fail --retry 20 --retry-delay 1 --retry-connrefused http://127.0.0.1:7600/healthz
          sudo idlegrid-agent join "$(sudo cat /var/lib/idlegrid/join.url)" --yes --start service --when always
          sudo idlegrid login --data /var/lib/idlegrid
          sudo timeout 300 idlegrid render tests/scenes/box.glb --size 64x64 --samples 4 -o "$RUNNER_TEMP/box.png"
      - name: Try the macOS package
        if: runner.os == 'macOS'
        run: |
          sudo installer -pkg target/dist/*.pkg -target /
          /usr/local/bin/idlegrid-agent devices
      - name: Keep one copy of the MSI
        if: matrix.platform != 'linux-x86_64'
        run: rm -f target/dist/*.msi
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.platform }}
          # Without SHA256SUMS: a release has one for all systems.
          path: target/dist/idlegrid*

  publish:
    if: github.ref_type == 'tag'
    needs: pack
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: packages-*
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum idlegrid* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes idlegrid* SHA256SUMS
