//! OpenEXR panoramas.

use std::io::Cursor;

use exr::block::chunk::CompressedBlock;
use exr::compression::Compression;
use exr::meta::{BlockDescription, MetaData};
use exr::prelude::{ReadChannels, ReadLayers, Vec2};
use idlegrid_files::{Result, refuse};

use super::{charge_image, run_decoder};
use crate::import::budget::Budget;
use crate::scene::material::Panorama;

/// Reads the first layer that has the channels R, G and B.
pub fn read(file: &[u8], budget: &Budget) -> Result<Panorama> {
    let meta = run_decoder("EXR", || MetaData::read_from_buffered(file, false))?;
    for header in &meta.headers {
        // All channels are unpacked, whether they are wanted or not.
        let size = header.channels.bytes_per_pixel.max(size_of::<[f32; 3]>());
        charge_image([header.layer_size.0, header.layer_size.1], size, budget)?;
        budget.spend(header.chunk_count as u64, size_of::<u64>())?;
        if let BlockDescription::Tiles(tiles) = header.blocks {
            charge_image([tiles.tile_size.0, tiles.tile_size.1], size, budget)?;
        }
    }
    let has_colours = |header: &exr::meta::header::Header| {
        let has = |name| header.channels.list.iter().any(|channel| channel.name.eq(name));
        ["R", "G", "B"].into_iter().all(has)
    };
    if !meta.headers.iter().any(has_colours) {
        refuse!("it has no channels named R, G and B");
    }
    if meta.headers.iter().any(|header| is_dwa(header.compression)) {
        run_decoder("EXR", || check_dwa_sizes(file))?;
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
    let image = run_decoder("EXR", || reader.from_buffered(Cursor::new(file)))?;
    Ok(image.layer_data.channel_data.pixels)
}

fn is_dwa(compression: Compression) -> bool {
    matches!(compression, Compression::DWAA(_) | Compression::DWAB(_))
}

/// Checks the nine sizes that follow the version at the start of each DWA chunk. The decoder
/// allocates whatever they say, and a failed allocation would abort the process.
fn check_dwa_sizes(file: &[u8]) -> exr::error::UnitResult {
    let reader = exr::block::read(Cursor::new(file), false)?;
    let headers = reader.headers().to_vec();
    for chunk in reader.filter_chunks(false, |_, _, _| true)? {
        let chunk = chunk?;
        let header = &headers[chunk.layer_index];
        let packed = match &chunk.compressed_block {
            CompressedBlock::ScanLine(block) => &block.compressed_pixels_le,
            CompressedBlock::Tile(block) => &block.compressed_pixels_le,
            _ => continue,
        };
        let tile = header.get_block_data_indices(&chunk.compressed_block)?;
        let size = header.get_absolute_block_pixel_coordinates(tile)?.size;
        let bytes = header.channels.bytes_per_pixel;
        // A chunk that compression would not shrink is stored raw, with no such sizes.
        if !is_dwa(header.compression) || packed.len() == size.area() * bytes {
            continue;
        }
        // Pixels are padded to blocks of 8x8, and coding can make them longer.
        let most = (2 * (size.0 + 7) * (size.1 + 7) * bytes) as u64;
        let mut sizes = packed.as_chunks().0.iter().skip(1).take(9);
        if sizes.any(|&size| u64::from_le_bytes(size) > most) {
            return Err(exr::error::Error::Invalid("a chunk claims more than it can hold".into()));
        }
    }
    Ok(())
}
