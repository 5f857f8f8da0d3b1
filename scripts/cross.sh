# shellcheck shell=bash
# Sourced by the scripts that build for other systems, after install.sh.

# conda-forge has this release's standard library for Windows and macOS, and its source.
CONDA_RUST=1.96.0

# rust_for TARGET...: puts a Rust toolchain for these targets on the PATH, from rustup or else conda-forge.
rust_for() {
    if rustup target add "$@" 2>/dev/null; then
        return
    elif ! has micromamba; then
        echo "Building for $* needs rustup with a way to its downloads, or micromamba." >&2
        return 1
    fi
    conda_packages "$PWD/target/conda-rust" \
        {rust,rust-src,rust-std-x86_64-pc-windows-msvc,rust-std-aarch64-apple-darwin}="$CONDA_RUST"
    PATH="$PWD/target/conda-rust/bin:$PATH"
}
