//! Ways for a [`Proxy`](super::proxy::Proxy) to make a real agent appear dishonest or broken.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut, from_bytes_mut, pod_collect_to_vec};
use idlegrid_common::protocol::{SyncReply, SyncRequest};
use idlegrid_common::task::{Outcome, outcomes};
use idlegrid_common::{SplitMix64, frame};
use idlegrid_kernels::pathtrace::ImageTiling;

pub enum Cheat {
    Zeros,
    Noise(SplitMix64),
    /// Each block gets the previous block's result, which this field stores.
    OtherBlock(Vec<u8>),
    /// The agent is asked for half the samples, and its sums are doubled.
    HalfSamples,
    /// Flips one bit of the results in each of this many calls.
    FlippedBits(u32),
    /// Changes the outcome and the output of each task.
    Tasks(fn(&mut Outcome, &mut Vec<u8>)),
}

impl Cheat {
    pub fn spoil_call(&mut self, body: &[u8]) -> Vec<u8> {
        let (mut request, payload): (SyncRequest, _) = frame::decode(body).unwrap();
        if let Self::Tasks(spoil) = self {
            return spoil_tasks(request, payload, *spoil);
        }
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
            Self::FlippedBits(_) | Self::Tasks(_) => {}
        }
        if !matches!(self, Self::FlippedBits(_)) {
            // Report a unique driver, so that results are compared with the tolerance for different
            // devices.
            request.device.driver += " of its own";
        }
        frame::encode(&request, cast_slice(&floats)).unwrap()
    }

    pub fn spoil_reply(&self, reply: &mut SyncReply) {
        for grant in reply.grants.iter_mut().filter(|_| matches!(self, Self::HalfSamples)) {
            // The parameters of the path tracer start with an `ImageTiling`.
            let params = cast_slice_mut(&mut Arc::make_mut(&mut grant.work).kernel_mut().params);
            from_bytes_mut::<ImageTiling>(&mut params[..size_of::<ImageTiling>()]).samples /= 2;
        }
    }
}

fn spoil_tasks(
    mut request: SyncRequest,
    mut payload: &[u8],
    spoil: fn(&mut Outcome, &mut Vec<u8>),
) -> Vec<u8> {
    let mut spoiled = Vec::new();
    for report in &mut request.reports {
        let start = spoiled.len();
        for (mut outcome, output) in
            outcomes(payload.split_off(..report.bytes as usize).unwrap()).unwrap()
        {
            let mut output = output.to_vec();
            spoil(&mut outcome, &mut output);
            spoiled.extend(frame::encode(&outcome, &output).unwrap());
        }
        report.bytes = (spoiled.len() - start) as u32;
    }
    frame::encode(&request, &spoiled).unwrap()
}
