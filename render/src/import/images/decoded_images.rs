//! A scene's decoded images, and the handling of those that are missing or cannot be read.

use glam::{Vec3, Vec4};
use idlegrid_files::{Result, refuse};

use crate::import::files::SKIP_HINT;
use crate::scene::material::{Image, Material, Slot};

const MAX_REPORTED: usize = 20;

pub struct DecodedImages {
    pub(super) images: Vec<Image>,
    /// For each image, whether a file that it is made from is missing or unreadable.
    pub(super) broken: Vec<bool>,
    /// A message for each missing or unreadable file.
    pub(super) faults: Vec<String>,
}

impl DecodedImages {
    /// Returns the images. A missing or unreadable file is an error unless `skip` is set, in which
    /// case its textures are removed from `materials`, with a warning.
    pub fn into_images(
        self,
        skip: bool,
        materials: &mut [Material],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Image>> {
        let reported = &self.faults[..self.faults.len().min(MAX_REPORTED)];
        if !skip && !reported.is_empty() {
            refuse!("{}; {SKIP_HINT}", reported.join("; "));
        }
        warnings.extend(reported.iter().map(|fault| format!("not drawn: {fault}")));
        if let more @ 1.. = self.faults.len() - reported.len() {
            warnings.push(format!("not drawn: {more} more image(s)"));
        }
        for material in materials {
            for (slot, _) in material.textures.extract_if(.., |(_, map)| self.broken[map.image]) {
                // The factor of a textured property is usually 1, far above the texture's mean.
                match slot {
                    Slot::BaseColour => material.base_colour *= Vec4::new(0.5, 0.5, 0.5, 1.0),
                    Slot::Emission => material.emission = Vec3::ZERO,
                    Slot::MetallicRoughness => material.metallic = 0.0,
                    _ => {}
                }
            }
        }
        Ok(self.images)
    }
}
