//! Rewrites an input's nodes and packets for the staged kernels, which test one box or triangle at a time.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::{Geometry, LANES, Node, Packet, SECTION_UNIT};
use crate::KernelError;

/// A node of 96 bytes in place of 224. Its children's boxes are rounded outwards to a grid of 255 steps.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CompactNode {
    /// The lowest corner of the grid.
    origin: [f32; 3],
    /// For each axis, the exponent bits of the float that is one step.
    exponents: [u8; 3],
    /// The lanes in use, which come first.
    count: u8,
    /// As in [`Node::bounds`], in steps from the origin.
    bounds: [[u8; LANES]; 6],
    child: [u32; LANES],
}

impl CompactNode {
    fn of(node: &Node) -> Self {
        let count =
            (0..LANES).take_while(|&lane| node.bounds[0][lane] <= node.bounds[1][lane]).count();
        let mut compact = Self { count: count as u8, child: node.child, ..Self::zeroed() };
        for axis in (0..3).filter(|_| count > 0) {
            let [lows, highs] = [0, 1].map(|side| &node.bounds[2 * axis + side][..count]);
            let origin = lows.iter().copied().fold(f32::INFINITY, f32::min);
            let from_origin = |bound: f32| f64::from(bound) - f64::from(origin);
            let extent = from_origin(highs.iter().copied().fold(origin, f32::max));
            // The least power of two that is above a 255th of the extent.
            let exponent = (((extent / 255.0) as f32).to_bits() >> 23).min(253) + 1;
            let step = f64::from(f32::from_bits(exponent << 23));
            compact.origin[axis] = origin;
            compact.exponents[axis] = exponent as u8;
            for lane in 0..count {
                compact.bounds[2 * axis][lane] = (from_origin(lows[lane]) / step).floor() as u8;
                compact.bounds[2 * axis + 1][lane] = (from_origin(highs[lane]) / step).ceil() as u8;
            }
        }
        compact
    }
}

/// Converts a shared input or a frame's, in place. Every index in it stays valid.
pub fn convert(input: &mut [u8]) -> Result<(), KernelError> {
    let damaged = || KernelError::Mismatch("the scene is damaged".into());
    let geometry: Geometry =
        pod_read_unaligned(input.get(..size_of::<Geometry>()).ok_or_else(damaged)?);
    // These three arrays follow each other.
    let [nodes, packets, details] = [geometry.nodes, geometry.packets, geometry.details]
        .map(|start| start as usize * SECTION_UNIT);

    let nodes = input.get_mut(nodes..packets).ok_or_else(damaged)?;
    for index in 0..nodes.len() / size_of::<Node>() {
        let node = pod_read_unaligned(&nodes[index * size_of::<Node>()..][..size_of::<Node>()]);
        nodes[index * size_of::<CompactNode>()..][..size_of::<CompactNode>()]
            .copy_from_slice(bytes_of(&CompactNode::of(&node)));
    }

    // A triangle's ten words are put together.
    let packets = input.get_mut(packets..details).ok_or_else(damaged)?;
    for packet in packets.chunks_exact_mut(size_of::<Packet>()) {
        let rows: [[u32; LANES]; 10] = pod_read_unaligned(packet);
        let triangles: [[u32; 10]; LANES] = std::array::from_fn(|lane| rows.map(|row| row[lane]));
        packet.copy_from_slice(bytes_of(&triangles));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use idlegrid_common::SplitMix64;

    use super::*;

    #[test]
    fn a_compact_box_holds_the_true_one_and_is_at_most_a_step_larger() {
        let mut random = SplitMix64::new(1);
        for case in 0..2000 {
            let size = 10f64.powi(case % 25 - 14);
            let centre = (random.fraction() - 0.5) * 10f64.powi(case % 7);
            let mut node = Node::default();
            for lane in 0..LANES {
                for axis in 0..3 {
                    let [a, b] = [0; 2].map(|_| (centre + size * random.fraction()) as f32);
                    node.bounds[2 * axis][lane] = a.min(b);
                    node.bounds[2 * axis + 1][lane] = a.max(b);
                }
            }
            let compact = CompactNode::of(&node);
            assert_eq!(compact.count, 8);
            for (row, lane) in (0..6).flat_map(|row| (0..LANES).map(move |lane| (row, lane))) {
                let step = f64::from(f32::from_bits(u32::from(compact.exponents[row / 2]) << 23));
                let bound = f64::from(compact.origin[row / 2])
                    + step * f64::from(compact.bounds[row][lane]);
                let outwards = (bound - f64::from(node.bounds[row][lane])) * [-1.0, 1.0][row % 2];
                assert!(
                    (0.0..=step).contains(&outwards),
                    "case {case}: {outwards} with steps of {step}"
                );
            }
        }
    }
}
