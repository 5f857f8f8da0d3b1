//! Compiles the kernels as C++, joins each one's OpenCL sources into one file, and keeps `ocl` from
//! linking against `libOpenCL`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// One way to compile a kernel.
struct Build {
    name: &'static str,
    kernel: &'static str,
    doubles: bool,
    /// The path tracer's features, if it has not all of them.
    features: Option<&'static str>,
}

const fn build(name: &'static str, kernel: &'static str, doubles: bool) -> Build {
    Build { name, kernel, doubles, features: None }
}

const BUILDS: [Build; 8] = [
    build("pathtrace", "pathtrace", false),
    Build { features: Some("(EMITTERS|PANORAMA)"), ..build("pathtrace_matte", "pathtrace", false) },
    build("matmul_f32", "matmul", false),
    build("matmul_f64", "matmul", true),
    build("mandelbrot_f32", "mandelbrot", false),
    build("mandelbrot_f64", "mandelbrot", true),
    build("heat_f32", "heat", false),
    build("heat_f64", "heat", true),
];

/// GCC's and Clang's options for each `VectorWidth`. MSVC's `/arch:AVX512` also allows AVX-512CD.
const AVX2: [&str; 4] = ["-mavx2", "-mfma", "-mbmi", "-mbmi2"];
const AVX512: [&str; 4] = ["-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=cl");
    println!("cargo::rerun-if-changed=native");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));

    let mut sources = DefaultHasher::new();
    for path in ["build.rs", "cl", "native"] {
        hash_files(Path::new(path), &mut sources)?;
    }
    println!("cargo::rustc-env=SOURCES_HASH={:016x}", sources.finish());

    let staged = build("pathtrace_staged", "pathtrace_staged", false);
    for build in BUILDS.iter().chain([&staged]) {
        let mut source = String::from(if build.doubles { "#define DOUBLES\n" } else { "" });
        for file in ["prelude", "real", build.kernel] {
            source += &inline_includes(&format!("{file}.cl"))?;
        }
        fs::write(out.join(format!("{}.cl", build.name)), source)?;
    }

    for build in &BUILDS {
        compile_native(build, "baseline", &[], &[]);
        if target("ARCH") == "x86_64" {
            compile_native(build, "avx2", &AVX2, &["/arch:AVX2"]);
            if ["pathtrace", "matmul"].contains(&build.kernel) {
                compile_native(build, "avx512", &[AVX2, AVX512].concat(), &["/arch:AVX512"]);
            }
        }
    }

    // `ocl` asks the linker for this library. It gets an empty one, and src/opencl/loader.rs
    // supplies the functions. Every Mac has the real thing.
    if target("OS") != "macos" {
        let name = if target("ENV") == "msvc" { "OpenCL.lib" } else { "libOpenCL.a" };
        fs::write(out.join(name), "!<arch>\n")?;
        println!("cargo::rustc-link-search=native={}", out.display());
    }
    Ok(())
}

fn target(key: &str) -> String {
    env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default()
}

/// Hashes the contents of a file, or of all the files within a folder.
fn hash_files(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| hash_files(path, hasher))
}

/// Inlines a file's includes, since a driver is given one string. `#line` marks make its messages
/// name the real files.
fn inline_includes(file: &str) -> io::Result<String> {
    let mut joined = format!("#line 1 \"{file}\"\n");
    for (index, line) in fs::read_to_string(Path::new("cl").join(file))?.lines().enumerate() {
        joined += &match line.strip_prefix("#include ") {
            Some(name) => format!(
                "{}#line {} \"{file}\"\n",
                inline_includes(name.trim_matches('"'))?,
                index + 2
            ),
            None => format!("{line}\n"),
        };
    }
    Ok(joined)
}

fn compile_native(what: &Build, width: &str, gnu_flags: &[&str], msvc_flags: &[&str]) {
    let Build { name, kernel, doubles, features } = *what;
    let entry = format!("idlegrid_{name}_{width}");
    let mut build = cc::Build::new();
    // The same options in every profile, so that debug and release builds draw the same bits.
    build.cpp(true).std("c++17").opt_level(3).cpp_link_stdlib(None).include("cl");
    if build.get_compiler().is_like_msvc() {
        build.flag("/fp:precise").flags(msvc_flags);
    } else {
        build
            .flags([
                "-ffp-contract=off",
                "-fno-math-errno",
                "-fno-exceptions",
                "-fno-strict-aliasing",
            ])
            .flags(gnu_flags);
        if width == "avx512" {
            // Registers of 512 bits lower some CPUs' clocks, so only explicit intrinsics use them.
            build.flag("-mprefer-vector-width=256");
        }
    }
    if target("OS") == "windows" && target("ENV") == "gnu" {
        // MinGW's GCC does not always align the stack for AVX.
        build.flag_if_supported("-Wa,-muse-unaligned-vector-move");
    }
    if features.is_some() {
        build.define("FEATURES", features);
    }
    if doubles {
        build.define("DOUBLES", None);
    } else if target("ARCH") == "x86_64" && kernel != "heat" {
        // These kernels are vectorised by hand, and auto-vectorising their float3 maths costs more
        // than it saves.
        build.flag_if_supported("-fno-tree-vectorize").flag_if_supported("-fno-tree-slp-vectorize");
    }
    build.define("ENTRY", entry.as_str()).file(format!("native/{kernel}.cpp")).compile(&entry);
}
