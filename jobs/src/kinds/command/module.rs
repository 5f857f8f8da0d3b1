//! Checks that a program is a WebAssembly module which every host can run, with the same result.

use idlegrid_common::ByteSize;
use idlegrid_common::task::wasi::{FUNCTIONS, IMPORT_MODULE};
use wasmparser::types::{EntityType, TypesRef};
use wasmparser::{
    ExternalKind, FuncType, Parser, Payload, TypeRef, ValType, Validator, WasmFeatures,
};

/// The largest module.
pub const MAX_BYTES: u64 = 128 << 20;
const PAGE_BYTES: u64 = 1 << 16;
/// How many refused imports are named.
const NAMED_IMPORTS: usize = 5;
const BUILD_ADVICE: &str = "build it for wasm32-wasi, which Rust calls wasm32-wasip1";

/// The parts of WebAssembly that a module may use.
const OFFERED: WasmFeatures = WasmFeatures::WASM2
    .difference(WasmFeatures::GC_TYPES)
    .union(WasmFeatures::TAIL_CALL)
    .union(WasmFeatures::EXTENDED_CONST);
/// Those that it may not use, as an error names them.
const REFUSED: [(WasmFeatures, &str); 6] = [
    (WasmFeatures::THREADS, "threads or atomics; build it without -pthread"),
    (
        WasmFeatures::RELAXED_SIMD,
        "relaxed SIMD, whose results differ between processors; use -msimd128 alone",
    ),
    (
        WasmFeatures::EXCEPTIONS.union(WasmFeatures::LEGACY_EXCEPTIONS),
        "exceptions or setjmp; build it with -fno-exceptions",
    ),
    (WasmFeatures::MEMORY64, "64-bit memory; build it for wasm32"),
    (WasmFeatures::MULTI_MEMORY, "several memories"),
    (
        WasmFeatures::GC.union(WasmFeatures::GC_TYPES),
        "garbage collection or references to the host",
    ),
];

/// `memory` is the bytes that a task may have. The error follows the module's name.
pub fn check(bytes: &[u8], memory: u64) -> Result<(), String> {
    if Parser::is_component(bytes) {
        return Err(format!("is a component, and only modules run; {BUILD_ADVICE}"));
    } else if !Parser::is_core_wasm(bytes) {
        return Err("is not a WebAssembly module".into());
    }
    let damaged = |error: wasmparser::BinaryReaderError| format!("is not a valid module: {error}");
    let outline = Outline::read(bytes).map_err(damaged)?;
    outline.check_imports()?;
    let validate = |features| Validator::new_with_features(features).validate_all(bytes);
    let types = validate(OFFERED).or_else(|error| {
        validate(WasmFeatures::all()).map_err(damaged)?;
        let is_needed =
            |(features, _): &&(WasmFeatures, _)| validate(WasmFeatures::all() - *features).is_err();
        let what = REFUSED.iter().find(is_needed).map_or(error.message(), |(_, what)| what);
        Err(format!("needs what is not offered: {what}"))
    })?;
    check_signatures(types.as_ref())?;
    if outline.tables > 1 {
        return Err("needs what is not offered: several tables".into());
    } else if outline.has_start_section {
        return Err(format!("has a start section, and only `_start` may start it; {BUILD_ADVICE}"));
    } else if !outline.has_start {
        return Err(format!(
            "is a library, and has no `_start`; give it a `main`, and {BUILD_ADVICE}"
        ));
    }
    match outline.memory.filter(|_| outline.exports_memory) {
        None => Err(format!("does not export its memory; {BUILD_ADVICE}")),
        Some(pages) if pages * PAGE_BYTES > memory => Err(format!(
            "starts with {} of memory, and a task has {}; `memory` gives it more",
            ByteSize(pages * PAGE_BYTES),
            ByteSize(memory)
        )),
        Some(_) => Ok(()),
    }
}

/// Refuses an import or a `_start` whose type is not the one that WASI gives it.
fn check_signatures(types: TypesRef) -> Result<(), String> {
    let imports =
        types.core_imports().into_iter().flatten().map(|(_, name, entity)| (name, entity));
    let start = types.core_exports().into_iter().flatten().filter(|(name, _)| *name == "_start");
    for (name, entity) in imports.chain(start) {
        let EntityType::Func(id) = entity else { continue };
        let letters = FUNCTIONS.iter().find(|(known, _)| *known == name).map_or("", |it| it.1);
        let parameters =
            letters.chars().map(|it| if it == 'l' { ValType::I64 } else { ValType::I32 });
        let result = (!matches!(name, "_start" | "proc_exit")).then_some(ValType::I32);
        let expected = FuncType::new(parameters, result);
        let found = types[id].unwrap_func();
        if *found != expected {
            return Err(format!("declares `{name}` as {found}, and in WASI it is {expected}"));
        }
    }
    Ok(())
}

#[derive(Default)]
struct Outline {
    /// The imports that are not offered, each as `module.name`.
    refused: Vec<String>,
    /// The pages of memory that it starts with.
    memory: Option<u64>,
    exports_memory: bool,
    tables: u32,
    /// Whether it exports `_start`.
    has_start: bool,
    has_start_section: bool,
}

impl Outline {
    fn read(bytes: &[u8]) -> wasmparser::Result<Self> {
        let mut outline = Self::default();
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        let import = import?;
                        let is_wasi =
                            import.module == IMPORT_MODULE && matches!(import.ty, TypeRef::Func(_));
                        if !(is_wasi && FUNCTIONS.iter().any(|(name, _)| *name == import.name)) {
                            outline
                                .refused
                                .push(format!("{:.60}.{:.60}", import.module, import.name));
                        }
                    }
                }
                Payload::StartSection { .. } => outline.has_start_section = true,
                Payload::TableSection(tables) => outline.tables = tables.count(),
                Payload::MemorySection(memories) => {
                    outline.memory = memories.into_iter().next().transpose()?.map(|it| it.initial);
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        let export = export?;
                        outline.exports_memory |=
                            (export.name, export.kind) == ("memory", ExternalKind::Memory);
                        outline.has_start |=
                            (export.name, export.kind) == ("_start", ExternalKind::Func);
                    }
                }
                _ => {}
            }
        }
        Ok(outline)
    }

    fn check_imports(&self) -> Result<(), String> {
        let has = |part: &str| self.refused.iter().any(|name| name.contains(part));
        let what = match () {
            () if self.refused.is_empty() => return Ok(()),
            () if has(".thread-spawn") => "threads".into(),
            () if has(".sock_") => "sockets".into(),
            () => format!("more than WASI has; {BUILD_ADVICE}"),
        };
        let names = &self.refused[..self.refused.len().min(NAMED_IMPORTS)];
        Err(format!("imports {names:?}, and so needs what is not offered: {what}"))
    }
}
