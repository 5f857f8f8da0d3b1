//! What a file uses that is not drawn.

use std::collections::BTreeSet;

use idlegrid_common::protocol::plain_text;

use super::document::Document;
use crate::{Result, refuse};

/// Of `KHR_materials_specular`, only turning highlights off is drawn; materials warn of the rest.
const EXTENSIONS: [&str; 4] = [
    "KHR_lights_punctual",
    "KHR_materials_emissive_strength",
    "KHR_materials_specular",
    "KHR_mesh_quantization",
];
const MAX_EXTENSIONS: usize = 256;

/// Features to warn of, each once.
#[derive(Default)]
pub struct Undrawn(BTreeSet<String>);

impl Undrawn {
    /// Refuses a file that cannot be drawn without an unsupported extension.
    pub fn of_document(document: &Document) -> Result<Self> {
        let unsupported = |names: &[String]| -> Vec<String> {
            let unknown = names.iter().filter(|name| !EXTENSIONS.contains(&name.as_str()));
            unknown.take(MAX_EXTENSIONS).map(|name| plain_text(name, 100)).collect()
        };
        let required = unsupported(&document.extensions_required);
        if !required.is_empty() {
            refuse!("it requires an extension that is not supported: {}", required.join(", "));
        }
        let used = unsupported(&document.extensions_used).into_iter();
        let mut undrawn = Self(used.map(|name| format!("the extension {name}")).collect());
        undrawn.note_if(!document.animations.is_empty(), "animations (the scene is drawn at rest)");
        Ok(undrawn)
    }

    pub fn note_if(&mut self, used: bool, feature: &str) {
        if used && !self.0.contains(feature) {
            self.0.insert(feature.to_owned());
        }
    }

    pub fn into_warnings(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|feature| format!("not drawn yet: {feature}"))
    }
}
