//! Fleets of volunteers, some of whom cheat, for measuring what checking catches and costs.

use idlegrid_common::SplitMix64;

use crate::scenario::{Departure, HostSpec, Scenario, Window};

/// The ideal time of a job, in seconds.
const SECONDS: f64 = 300.0;
/// The share of hosts that are online for only part of the job.
const COMING_AND_GOING: f64 = 0.3;

/// What kind of job and fleet to draw.
#[derive(Clone, Copy, Debug)]
pub struct Crowd {
    /// The job's size.
    pub blocks: u64,
    /// How many volunteers there are. Each has one host, and speeds are up to a hundred times
    /// apart.
    pub volunteers: u64,
    /// How many of them cheat.
    pub cheats: u64,
    /// The share of its blocks that a cheat spoils.
    pub spoils: f64,
    /// Whether all hosts have proved themselves on earlier jobs.
    pub is_proven: bool,
    /// Whether the hosts are the admin's own, and not volunteers'.
    pub is_trusted: bool,
    /// Whether the kernel is built in, so that the server can compute blocks.
    pub is_built_in: bool,
}

impl Crowd {
    /// Generates one job on one such fleet.
    pub fn draw(self, seed: u64) -> Scenario {
        let mut random = SplitMix64::new(seed);
        let mut host = |index| {
            let speed = 100f64.powf(random.fraction());
            let rtt = 0.02 + 0.2 * random.fraction();
            let fate = random.fraction() / COMING_AND_GOING;
            let time = SECONDS * random.fraction();
            let window = match fate {
                ..0.25 => Window(0.0, Some(time), Some(Departure::Vanish)),
                ..0.5 => Window(0.0, Some(time), Some(Departure::Yield)),
                ..1.0 => Window(time, None, None),
                _ => Window(0.0, None, None),
            };
            HostSpec {
                speed,
                rtt,
                // The last host is honest, and stays online.
                online: vec![if index + 1 == self.volunteers {
                    Window(0.0, None, None)
                } else {
                    window
                }],
                volunteer: (!self.is_trusted).then_some(index),
                passed: if self.is_proven { 1000 } else { 0 },
                spoils: if index < self.cheats { self.spoils } else { 0.0 },
                ..HostSpec::default()
            }
        };
        let hosts: Vec<_> = (0..self.volunteers).map(&mut host).collect();
        let mean = SECONDS * hosts.iter().map(|host| host.speed).sum::<f64>() / self.blocks as f64;
        let cost = (0..256).map(|_| mean * (0.2 + 1.6 * random.fraction())).collect();
        let server_speed = self.is_built_in.then_some(2.0);
        Scenario { iterations: self.blocks, cost, hosts, server_speed, ..Scenario::default() }
    }
}
