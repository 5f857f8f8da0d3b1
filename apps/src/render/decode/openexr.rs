//! OpenEXR panoramas.

use std::io::Cursor;

use exr::meta::{BlockDescription, MetaData};
use exr::prelude::{ReadChannels, ReadLayers, Vec2};

use super::{admit, guarded};
use crate::render::budget::Budget;
use crate::render::material::Panorama;
use crate::{Result, refuse};

/// The first layer that has R, G and B.
pub fn read(file: &[u8], budget: &Budget) -> Result<Panorama> {
    let meta = guarded("EXR", || MetaData::read_from_buffered(file, false))?;
    for header in &meta.headers {
        // All channels are unpacked, whether they are wanted or not.
        let size = header.channels.bytes_per_pixel.max(size_of::<[f32; 3]>());
        admit([header.layer_size.0, header.layer_size.1], size, budget)?;
        budget.spend(header.chunk_count as u64, size_of::<u64>())?;
        if let BlockDescription::Tiles(tiles) = header.blocks {
            admit([tiles.tile_size.0, tiles.tile_size.1], size, budget)?;
        }
    }
    let has_colours = |header: &exr::meta::header::Header| {
        let has = |name| header.channels.list.iter().any(|channel| channel.name.eq(name));
        ["R", "G", "B"].into_iter().all(has)
    };
    if !meta.headers.iter().any(has_colours) {
        refuse!("it has no channels named R, G and B");
    }

    let blank = |size: Vec2<usize>, _: &_| Panorama {
        width: size.0 as u32,
        height: size.1 as u32,
        texels: vec![[0.0; 3]; size.area()],
    };
    let set = |image: &mut Panorama, at: Vec2<usize>, colour: (f32, f32, f32)| {
        image.texels[at.1 * image.width as usize + at.0] = colour.into();
    };
    let colours = exr::prelude::read().no_deep_data().largest_resolution_level();
    let reader = colours.rgb_channels(blank, set).first_valid_layer().all_attributes();
    let image = guarded("EXR", || reader.from_buffered(Cursor::new(file)))?;
    Ok(image.layer_data.channel_data.pixels)
}
