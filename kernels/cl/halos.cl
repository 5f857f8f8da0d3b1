// Copies halos between a stepped job's padded tiles and their rings, so that only the rings cross a GPU's
// bus. A work-item copies one byte of one tile's ring. `places` says where each byte is in a padded tile.

__kernel void take_halos(__global uchar *tiles, __global const uchar *rings, __global const uint *places,
                         uint tile_bytes) {
    size_t at = get_global_id(0), row = get_global_id(1);
    tiles[row * tile_bytes + places[at]] = rings[row * get_global_size(0) + at];
}

__kernel void give_halos(__global const uchar *tiles, __global uchar *rings, __global const uint *places,
                         uint tile_bytes) {
    size_t at = get_global_id(0), row = get_global_id(1);
    rings[row * get_global_size(0) + at] = tiles[row * tile_bytes + places[at]];
}
