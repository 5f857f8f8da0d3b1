//! Finds a glTF file's JSON and the bytes of its buffers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bytes::Bytes;
use idlegrid_files::{JobError, Result, Upload, refuse};
use percent_encoding::percent_decode_str;

use super::document::{Buffer, Document};
use crate::import::budget::Budget;
use crate::import::files::{Files, Paths, resolve_loosely};

/// A few bytes of JSON can take hundreds in memory, so objects and values are counted before
/// parsing.
const MAX_OBJECTS: usize = 8_000_000;
const MAX_VALUES: usize = 40_000_000;
const BYTES_AN_OBJECT: usize = 384;
const BYTES_A_VALUE: usize = 24;

pub struct GltfFile {
    pub document: Document,
    /// The binary chunk of a `.glb`.
    binary: Option<Bytes>,
}

impl GltfFile {
    /// Parses a `.glb` or a `.gltf`, which are told apart by their contents.
    pub fn parse(bytes: &Bytes, budget: &Budget) -> Result<Self> {
        let (json, binary) =
            if bytes.starts_with(b"glTF") { split_glb(bytes)? } else { (bytes.clone(), None) };
        Ok(Self { document: parse_json(&json, budget)?, binary })
    }

    /// The paths of the external files that hold the buffers and these `images`. `path` is the
    /// scene's own.
    pub fn external_paths(&self, path: &str, images: &[usize]) -> Result<Paths> {
        let external =
            |uri: &Option<String>| uri.as_deref().filter(|uri| data_of(uri).is_none()).map(written);
        let mut paths = Paths::new();
        for (index, buffer) in self.document.buffers.iter().enumerate() {
            if let Some(uri) = external(&buffer.uri).filter(|_| !buffer.extensions.meshopt.fallback)
            {
                let resolved = Upload::resolve(path, &uri);
                paths.insert(
                    resolved.map_err(|error| error.within(format_args!("buffer {index}")))?,
                );
            }
        }
        // An image with an unusable path is left out here, and reported when it is loaded.
        let images = images.iter().filter_map(|&index| external(&self.document.images[index].uri));
        paths.extend(images.filter_map(|uri| resolve_loosely(path, &uri).ok()));
        Ok(paths)
    }

    /// The bytes of each buffer. A meshopt fallback buffer is returned empty.
    pub fn buffers(&self, path: &str, files: &Files) -> Result<Vec<Bytes>> {
        let views = &self.document.buffer_views;
        let has_meshopt = views.iter().any(|view| view.extensions.meshopt.is_some());
        let load = |index: usize, buffer: &Buffer| {
            let bytes = match (buffer.uri.as_deref(), &self.binary) {
                _ if buffer.extensions.meshopt.fallback => return Ok(Bytes::new()),
                (Some(uri), _) => load(uri, files, |written| Upload::resolve(path, written))?,
                (None, Some(binary)) if index == 0 => binary.clone(),
                (None, _) if index > 0 && has_meshopt => return Ok(Bytes::new()),
                (None, _) => refuse!(
                    "its data is missing: it has no uri, and the file has no binary chunk for it"
                ),
            };
            if (bytes.len() as u64) < buffer.byte_length {
                refuse!(
                    "it is truncated: byteLength is {}, but only {} bytes are there",
                    buffer.byte_length,
                    bytes.len()
                );
            }
            Ok(bytes)
        };
        let buffers = self.document.buffers.iter().enumerate();
        buffers
            .map(|(index, buffer)| {
                load(index, buffer).map_err(|error| error.within(format_args!("buffer {index}")))
            })
            .collect()
    }
}

/// The contents of a data URI, or of the file that a URI names.
pub fn load(uri: &str, files: &Files, resolve: impl Fn(&str) -> Result<String>) -> Result<Bytes> {
    match data_of(uri) {
        Some(data) => decode_data(data),
        None => files.get(&resolve(&written(uri))?),
    }
}

fn split_glb(bytes: &Bytes) -> Result<(Bytes, Option<Bytes>)> {
    let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let (Some(version), Some(length)) = (word(4), word(8)) else {
        refuse!("the file is truncated: it ends within its header");
    };
    if version != 2 {
        refuse!("it is binary glTF version {version}, and only version 2 is read");
    }
    if bytes.len() < length {
        refuse!(
            "the file is truncated: its header says {length} bytes, but it has {}",
            bytes.len()
        );
    }
    let mut json = None;
    let mut binary = None;
    let mut at = 12;
    while at + 8 <= length {
        let start = at + 8;
        let Some(end) =
            word(at).and_then(|size| start.checked_add(size)).filter(|&end| end <= length)
        else {
            refuse!("the file is truncated: the chunk at byte {at} runs past its end");
        };
        match &bytes[at + 4..start] {
            b"JSON" if json.is_none() => json = Some(bytes.slice(start..end)),
            b"BIN\0" if binary.is_none() => binary = Some(bytes.slice(start..end)),
            _ => {}
        }
        at = end;
    }
    let Some(json) = json else { refuse!("the file has no JSON chunk") };
    Ok((json, binary))
}

fn parse_json(json: &[u8], budget: &Budget) -> Result<Document> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    match json.trim_ascii_start() {
        [] => refuse!("the file is empty"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] => {
            refuse!("the file is UTF-16; save it as UTF-8, which glTF requires")
        }
        [b'{', ..] => {}
        _ => refuse!("it is not a glTF file; export the scene as .glb, .gltf or .obj"),
    }
    let count = |wanted: u8| memchr::memchr_iter(wanted, json).count();
    let objects = count(b'{') + count(b'[');
    let values = count(b',');
    if objects > MAX_OBJECTS || values > MAX_VALUES {
        refuse!(
            "its JSON is too large: the limits are {MAX_OBJECTS} objects and arrays, and {MAX_VALUES} values"
        );
    }
    budget.check_bytes((objects * BYTES_AN_OBJECT + values * BYTES_A_VALUE) as u64)?;
    // A name in a legacy encoding is no reason to refuse the file.
    let json = String::from_utf8_lossy(json);
    let is_closed = json.trim_end().ends_with('}');
    let document: Document =
        match serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json)) {
            Ok(document) => document,
            Err(error) if error.inner().is_eof() || (error.inner().is_syntax() && !is_closed) => {
                refuse!("the file is truncated: {}", error.inner())
            }
            Err(error) => refuse!("its JSON is not valid glTF 2.0: {error}"),
        };
    if !document.asset.version.starts_with("2.") {
        refuse!("its asset.version is {:?}, and only glTF 2 is read", document.asset.version);
    }
    Ok(document)
}

/// What follows `data:`, if the URI holds its own data.
pub fn data_of(uri: &str) -> Option<&str> {
    uri.split_at_checked(5)
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("data:"))
        .map(|(_, data)| data)
}

fn decode_data(data: &str) -> Result<Bytes> {
    let Some((_, text)) = data.split_once(";base64,") else {
        refuse!("its data URI is not base64")
    };
    let bytes = STANDARD_NO_PAD.decode(text.trim_end_matches('='));
    Ok(bytes
        .map_err(|error| JobError::Invalid(format!("its data URI is damaged: {error}")))?
        .into())
}

/// Undoes a URI's percent-encoding.
fn written(uri: &str) -> String {
    percent_decode_str(uri).decode_utf8_lossy().into_owned()
}
