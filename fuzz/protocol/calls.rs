//! Simulates devices that send a scheduler false or malformed requests.
//!
//! Each request is a valid one with some fields overwritten, since wholly random requests never get
//! far into a job.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::protocol::{DeviceInfo, SyncRequest};
use idlegrid_common::{Custom, DeviceIndex, HostId};
use idlegrid_leases::LeaseTable;
use idlegrid_scheduler::Ticket;
use serde::Deserialize;
use serde_json::Value;

use crate::messages::{decode, framed, sent};
use crate::replies::compute;
use crate::server::{HOSTS, Server};

const MAX_CALLS: usize = 64;

/// One step of a run: each of `devices` in turn waits, computes and calls.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Turn {
    devices: Vec<u8>,
    /// In milliseconds.
    wait: u16,
    blocks: u8,
    /// Whether their results are wrong.
    spoils: bool,
    /// Whether the replies are lost.
    loses: bool,
    /// JSON that is merged over each honest call.
    lie: Option<Value>,
}

struct Device {
    lease_table: LeaseTable,
    call: Option<Ticket>,
}

pub fn play(grid: &[u8], turns: &[&[u8]]) {
    let Ok(grid) = serde_json::from_slice(grid) else { return };
    let turns: Vec<Turn> = turns.iter().flat_map(|turn| serde_json::from_slice(turn)).collect();
    let calls = turns.iter().flat_map(|turn| turn.devices.iter().map(move |&who| (who, turn)));
    let mut server = Server::new(&grid);
    let mut devices = BTreeMap::new();
    for (run, (who, turn)) in (0..).zip(calls).take(MAX_CALLS) {
        let time = Duration::from_millis(turn.wait.into());
        server.wait(time);
        deliver(&mut server, &mut devices);

        let host = HostId(u64::from(who) % HOSTS + 1);
        let index = DeviceIndex(who / HOSTS as u8);
        let Device { lease_table, call } = devices.entry(who).or_insert_with(|| {
            let lease_table = LeaseTable::new(DeviceInfo { index, ..DeviceInfo::default() }, run);
            Device { lease_table, call: None }
        });
        compute(lease_table, turn.blocks.into(), time, server.now);
        let loaded = lease_table.jobs().map(|(job_id, _)| job_id).collect();
        let (mut request, _) = lease_table.begin_call(server.now, loaded);
        request.abilities.custom = Custom::Runs;
        request.draw = request.draw.believed();
        let request = turn.lie.as_ref().and_then(|lie| with_lie(&request, lie)).unwrap_or(request);
        let is_leaving = request.leaving;
        *call = server.sync(host, request, turn.spoils).filter(|_| !turn.loses);
        if is_leaving {
            devices.remove(&who);
        }
        deliver(&mut server, &mut devices);
    }
    // Let every lease expire.
    server.wait(Duration::from_secs(60));
}

fn deliver(server: &mut Server, devices: &mut BTreeMap<u8, Device>) {
    for (ticket, reply) in server.replies.drain(..) {
        if let Some(device) = devices.values_mut().find(|device| device.call == Some(ticket)) {
            device.lease_table.on_reply(server.now, sent(&reply));
        }
    }
}

fn with_lie(request: &SyncRequest, lie: &Value) -> Option<SyncRequest> {
    let mut json = serde_json::to_value(request).unwrap();
    overwrite(&mut json, lie);
    decode(&framed(json.to_string().as_bytes(), &[]))
}

fn overwrite(truth: &mut Value, lie: &Value) {
    match (truth, lie) {
        (Value::Object(truth), Value::Object(lie)) => {
            for (key, lie) in lie {
                overwrite(truth.entry(key).or_insert(Value::Null), lie);
            }
        }
        (Value::Array(truth), Value::Array(lie)) if !lie.is_empty() => {
            truth.resize(truth.len().max(lie.len()), Value::Null);
            truth.iter_mut().zip(lie).for_each(|(truth, lie)| overwrite(truth, lie));
        }
        // If the override for a list is an object, apply it to every entry.
        (Value::Array(truth), Value::Object(_)) => {
            truth.iter_mut().for_each(|it| overwrite(it, lie))
        }
        (truth, _) => *truth = lie.clone(),
    }
}
