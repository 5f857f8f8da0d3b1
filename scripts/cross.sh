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

# build_agent_for TARGET: makes a release build of the agent in target/systems/TARGET/release.
build_agent_for() (
    rust_for "$1"
    build_std=()
    if [ ! -d "$(rustc --print target-libdir --target "$1")" ]; then
        export RUSTC_BOOTSTRAP=1
        build_std=(-Zbuild-std)
    fi
    AWS_LC_SYS_PREBUILT_NASM=1 cargo build --locked --release "${build_std[@]}" \
        --package idlegrid-agent --target "$1" --target-dir target/systems
)
