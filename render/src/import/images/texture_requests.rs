//! Collects the images that a scene's materials need, and decodes them together. For a material
//! model other than glTF's, an image may be assembled from the channels of one or two files.

use std::collections::HashMap;
use std::hash::Hash;

use bytes::Bytes;
use glam::Vec3;
use idlegrid_files::Result;
use rayon::prelude::*;

use super::charge_image;
use super::decoded_images::DecodedImages;
use super::texture::Encoded;
use crate::import::budget::Budget;
use crate::scene::material::Image;

/// The height of white above black in a height map, as a fraction of the image's width.
const RELIEF: f32 = 0.01;

/// How an image is made from files, which are given by their numbers from
/// [`TextureRequests::file`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Recipe {
    Plain(usize),
    /// A normal map, or a grey height map that is turned into one.
    NormalOrHeight(usize),
    /// The source of each of red, green, blue and alpha: a channel of a file, or `None` for 255.
    Mixed([Option<(usize, Channel)>; 4]),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Channel {
    Red,
    Green,
    Blue,
    /// Alpha; or green, if the image is opaque everywhere and so must be a grey mask.
    Coverage,
    /// 1 - glossiness, where glossiness is alpha times this factor, in 255ths.
    Roughness(u8),
}

/// Numbers distinct values in the order in which they are first seen.
struct Interner<T> {
    list: Vec<T>,
    numbers: HashMap<T, usize>,
}

impl<T: Clone + Eq + Hash> Interner<T> {
    fn new() -> Self {
        Self { list: Vec::new(), numbers: HashMap::new() }
    }

    fn number(&mut self, thing: T) -> usize {
        *self.numbers.entry(thing).or_insert_with_key(|thing| {
            self.list.push(thing.clone());
            self.list.len() - 1
        })
    }
}

/// The files and images that have been requested. `Source` is what identifies a file to the
/// importer.
pub struct TextureRequests<Source> {
    files: Interner<Source>,
    recipes: Interner<Recipe>,
}

impl<Source: Clone + Eq + Hash> Default for TextureRequests<Source> {
    fn default() -> Self {
        Self { files: Interner::new(), recipes: Interner::new() }
    }
}

impl<Source: Clone + Eq + Hash + Sync> TextureRequests<Source> {
    /// Requests a file, and returns the number by which a [`Recipe`] refers to it.
    pub fn file(&mut self, source: Source) -> usize {
        self.files.number(source)
    }

    /// Requests an image, and returns the index that it will have in the scene.
    pub fn image(&mut self, recipe: Recipe) -> usize {
        self.recipes.number(recipe)
    }

    pub fn sources(&self) -> &[Source] {
        &self.files.list
    }

    /// Decodes every requested image, after all of them have been charged to the budget. `name`
    /// describes a file for error messages.
    pub fn decode_all(
        &self,
        load: impl Fn(&Source) -> Result<Bytes>,
        name: impl Fn(&Source) -> String + Sync,
        budget: &Budget,
    ) -> Result<DecodedImages> {
        let sources = self.sources();
        let recipes = &self.recipes.list;
        let within =
            |file: usize, error: idlegrid_files::JobError| error.within(name(&sources[file]));
        let mut files = Vec::new();
        let mut encoded = Vec::new();
        for source in sources {
            let bytes = load(source);
            // Many images may point to one long run of bytes, so each is charged for reading it.
            budget.spend(bytes.as_ref().map_or(0, Bytes::len) as u64 + 4096, 1)?;
            files.push(bytes.map_err(|error| error.to_string()));
        }
        for (file, bytes) in files.iter().enumerate() {
            let bytes = bytes.as_ref().map_err(String::clone);
            let image =
                bytes.and_then(|bytes| Encoded::open(bytes).map_err(|error| error.to_string()));
            if let Ok(image) = &image {
                charge_image(image.size, 4, budget).map_err(|error| within(file, error))?;
            }
            encoded.push(image);
        }
        for recipe in recipes.iter().filter(|recipe| !matches!(recipe, Recipe::Plain(_))) {
            let size =
                recipe.size(|file| encoded[file].as_ref().map_or([1, 1], |image| image.size));
            charge_image(size, 4, budget)?;
        }

        let decode =
            |image: Result<Encoded, String>| image?.decode().map_err(|error| error.to_string());
        let results: Vec<_> = encoded.into_par_iter().map(decode).collect();
        let fault = |(source, result): (_, &Result<_, String>)| {
            result.as_ref().err().map(|error| format!("{}: {error}", name(source)))
        };
        let faults: Vec<_> = sources.iter().zip(&results).map(fault).collect();
        let blank = |_| Image { width: 1, height: 1, texels: vec![[255; 4]] };
        let mut decoded: Vec<_> =
            results.into_iter().map(|image| image.unwrap_or_else(blank)).collect();
        let mut images: Vec<_> = recipes.par_iter().map(|recipe| recipe.make(&decoded)).collect();
        for (image, recipe) in images.iter_mut().zip(recipes) {
            if let Recipe::Plain(file) = *recipe {
                image.texels = std::mem::take(&mut decoded[file].texels);
            }
        }
        let is_broken = |recipe: &Recipe| recipe.files().any(|file| faults[file].is_some());
        let broken = recipes.iter().map(is_broken).collect();
        Ok(DecodedImages { images, broken, faults: faults.into_iter().flatten().collect() })
    }
}

impl Recipe {
    fn files(&self) -> impl Iterator<Item = usize> {
        let files = match *self {
            Self::Plain(file) | Self::NormalOrHeight(file) => [Some(file), None, None, None],
            Self::Mixed(channels) => channels.map(|channel| channel.map(|(file, _)| file)),
        };
        files.into_iter().flatten()
    }

    fn size(&self, size_of: impl Fn(usize) -> [usize; 2]) -> [usize; 2] {
        self.files().map(size_of).fold([1, 1], |a, b| [a[0].max(b[0]), a[1].max(b[1])])
    }

    /// Makes the image from the decoded `files`. A plain image is returned without texels: the
    /// caller moves the file's texels into it once the other images are made.
    fn make(&self, files: &[Image]) -> Image {
        let size = self.size(|file| size_of(&files[file]));
        let texels = match *self {
            Self::Plain(_) => Vec::new(),
            Self::NormalOrHeight(file) => normals(&files[file]),
            Self::Mixed(channels) => {
                let mut texels = vec![[255; 4]; size[0] * size[1]];
                for (place, from) in channels.into_iter().enumerate() {
                    if let Some((file, channel)) = from {
                        copy_channel(&files[file], channel, &mut texels, size, place);
                    }
                }
                texels
            }
        };
        Image { width: size[0] as u32, height: size[1] as u32, texels }
    }
}

fn size_of(image: &Image) -> [usize; 2] {
    [image.width as usize, image.height as usize]
}

/// Copies a channel of `from` into channel `place` of `texels`, scaling by nearest neighbour.
fn copy_channel(
    from: &Image,
    channel: Channel,
    texels: &mut [[u8; 4]],
    [width, height]: [usize; 2],
    place: usize,
) {
    let index = match channel {
        Channel::Red => 0,
        Channel::Green => 1,
        Channel::Blue => 2,
        Channel::Coverage if from.texels.iter().all(|texel| texel[3] == 255) => 1,
        Channel::Coverage | Channel::Roughness(_) => 3,
    };
    let [from_width, from_height] = size_of(from);
    for (y, row) in texels.chunks_exact_mut(width).enumerate() {
        let source = &from.texels[y * from_height / height * from_width..];
        for (x, texel) in row.iter_mut().enumerate() {
            let code = source[x * from_width / width][index];
            texel[place] = match channel {
                Channel::Roughness(most) => 255 - (u16::from(code) * u16::from(most) / 255) as u8,
                _ => code,
            };
        }
    }
}

/// Converts a grey height map to a normal map. A coloured image is a normal map already.
fn normals(image: &Image) -> Vec<[u8; 4]> {
    // The threshold allows for the slight colour that JPEG leaves in a grey image.
    if image.texels.iter().any(|&[red, _, blue, _]| red.abs_diff(blue) > 32) {
        return image.texels.clone();
    }
    let [width, height] = size_of(image);
    let level = |x: usize, y: usize| f32::from(image.texels[y % height * width + x % width][1]);
    let steepness = RELIEF * width as f32 / (2.0 * 255.0);
    let normal = |index: usize| {
        let x = index % width + width;
        let y = index / width + height;
        let left = level(x - 1, y) - level(x + 1, y);
        let down = level(x, y + 1) - level(x, y - 1);
        let normal = Vec3::new(left * steepness, down * steepness, 1.0).normalize();
        (normal * 127.5 + 128.0).extend(255.0).to_array().map(|code| code as u8)
    };
    (0..width * height).map(normal).collect()
}
