name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest runner, so that the programs start on older C libraries.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: windows-2022, target: x86_64-pc-windows-msvc }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
      AWS_LC_SYS_PREBUILT_NASM: "1"
      # A volunteer's PC need not have Visual C++'s libraries.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
      CARGO_PROFILE_RELEASE_STRIP: "true"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)".*/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --target "$TARGET"
          rustup override set "$version"
      - name: Build
        run: cargo build --locked --release --target "$TARGET"
      - name: Try the programs
        run: |
          "target/$TARGET/release/idlegrid" demo --size 64x64 --samples 4 -o "$RUNNER_TEMP/demo.png"
          "target/$TARGET/release/idlegrid-agent" devices
      - name: Pack
        run: scripts/package --programs "target/$TARGET/release"
      - name: Try the packages
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y ./target/dist/*.deb
          curl --fail --retry 20 --retry-delay 1 --retry-connrefused http://127.0.0.1:7600/healthz
          sudo idlegrid-agent join "$(sudo cat /var/lib/idlegrid/join.url)" --yes --start service --when always
          sudo idlegrid login --data /var/lib/idlegrid
          sudo timeout 300 idlegrid render tests/scenes/box.glb --size 64x64 --samples 4 -o "$RUNNER_TEMP/box.png"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          # Without SHA256SUMS: a release has one for all systems.
          path: target/dist/idlegrid*

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum idlegrid* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes idlegrid* SHA256SUMS
