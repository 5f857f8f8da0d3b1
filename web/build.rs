//! Cargo would not notice a new file among the pages.

fn main() {
    println!("cargo::rerun-if-changed=site");
}
