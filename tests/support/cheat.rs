//! What a [`Proxy`](super::proxy::Proxy) does to make a real agent a dishonest or a broken one.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut, from_bytes_mut, pod_collect_to_vec};
use idlegrid_common::protocol::{SyncReply, SyncRequest};
use idlegrid_common::{SplitMix64, frame};
use idlegrid_kernels::pathtrace::ImageTiling;

pub enum Cheat {
    Zeros,
    Noise(SplitMix64),
    /// Every block gets the result of the one before, which is kept here.
    OtherBlock(Vec<u8>),
    /// The agent is told of half the samples, and its sums are doubled.
    HalfSamples,
    /// So many more calls have one wrong bit.
    FlippedBits(u32),
}

impl Cheat {
    pub fn spoil_call(&mut self, body: &[u8]) -> Vec<u8> {
        let (mut request, payload): (SyncRequest, _) = frame::decode(body).unwrap();
        let mut floats: Vec<f32> = pod_collect_to_vec(payload);
        match self {
            Self::Zeros => floats.fill(0.0),
            Self::Noise(random) => {
                floats.iter_mut().for_each(|sum| *sum *= 2.0 * random.fraction() as f32)
            }
            Self::HalfSamples => floats.iter_mut().for_each(|sum| *sum *= 2.0),
            Self::OtherBlock(before) => {
                for report in request.reports.iter().take(1) {
                    let size = (u64::from(report.bytes) / report.range.len()) as usize;
                    before.resize(size, 0);
                    cast_slice_mut(&mut floats)
                        .chunks_mut(size)
                        .for_each(|block| block.swap_with_slice(before));
                }
            }
            Self::FlippedBits(left @ 1..) if !floats.is_empty() => {
                (floats[0], *left) = (f32::from_bits(floats[0].to_bits() ^ 1), *left - 1);
            }
            Self::FlippedBits(_) => {}
        }
        if !matches!(self, Self::FlippedBits(_)) {
            // So that it is allowed another device's rounding.
            request.device.driver += " of its own";
        }
        frame::encode(&request, cast_slice(&floats)).unwrap()
    }

    pub fn spoil_reply(&self, reply: &mut SyncReply) {
        for grant in reply.grants.iter_mut().filter(|_| matches!(self, Self::HalfSamples)) {
            // The parameters of both path tracers start with it.
            let params = cast_slice_mut(&mut Arc::make_mut(&mut grant.work).kernel_mut().params);
            from_bytes_mut::<ImageTiling>(&mut params[..size_of::<ImageTiling>()]).samples /= 2;
        }
    }
}
