//! Who computed what and when, and how good that was.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use idlegrid_api::Traffic;
use idlegrid_common::{BlockRange, LeaseId, Order};
use serde::Serialize;

use crate::cheats::Honesty;
use crate::host::Truth;
use crate::power::PowerScore;
use crate::scenario::Scenario;

/// What became of the results of some computing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Its results left the host at this time.
    Sent(Duration),
    /// Its host went offline before it could send them.
    Lost,
    /// Its host left with the task at this position frozen.
    Suspended(u64),
    /// It was no longer wanted.
    Cancelled,
}

/// Unbroken computing on one lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub host: u32,
    pub lease: LeaseId,
    pub start: Duration,
    pub end: Duration,
    /// The blocks that were wholly computed.
    pub range: BlockRange,
    pub fate: Fate,
}

impl Piece {
    pub fn sent(&self) -> Option<Duration> {
        if let Fate::Sent(time) = self.fate { Some(time) } else { None }
    }
}

/// All the computing of one run, lost and repeated work included.
pub struct Trace {
    /// Sorted by host and then by time, once the run has ended.
    pub(crate) pieces: Vec<Piece>,
    pub(crate) makespan: Duration,
    pub(crate) calls: u64,
    pub(crate) chunks: u64,
    pub(crate) honesty: Honesty,
    pub(crate) traffic: Traffic,
    pub(crate) earlier: Option<EarlierRun>,
    /// For each epoch of a stepped job, how many hosts were online, and the seconds for which each computed.
    pub(crate) epochs: Vec<(usize, BTreeMap<u32, f64>)>,
    order: Order,
    zero: Duration,
}

/// The figures of one run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Score {
    /// The seconds from submission until the last block reached the server.
    pub makespan: f64,
    /// The seconds that no schedule beats.
    pub ideal: f64,
    /// `makespan` over `ideal`.
    pub over_ideal: f64,
    /// Work that was lost or repeated, as a share of the loop's.
    pub wasted: f64,
    /// Stretches of computing whose results were sent, for each host of the scenario and minute.
    pub reports_per_host_minute: f64,
    /// Leases granted.
    pub chunks: u64,
    /// Calls that reached the server, with results or without.
    pub calls: u64,
    /// What verification achieved.
    pub checking: Honesty,
    /// The bytes that were transferred.
    pub traffic: Traffic,
    /// For a stepped job, the computing time of each epoch's busiest host over the mean of all
    /// online hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imbalance: Option<f64>,
    /// The earlier job, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<EarlierRun>,
    /// Present if the scenario has watts, a deadline or a cap.
    #[serde(flatten)]
    pub power: Option<PowerScore>,
}

/// How the same job went on hosts that had nothing in their caches.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct EarlierRun {
    /// The seconds that it took.
    pub makespan: f64,
    /// The bytes that were transferred.
    pub traffic: Traffic,
}

/// One line of a trace file.
#[derive(Serialize)]
struct TraceLine {
    host: u32,
    start: f64,
    end: f64,
    sent: Option<f64>,
    blocks: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    suspended: Option<u64>,
}

impl Trace {
    pub(crate) fn new(truth: &Truth) -> Self {
        Self {
            pieces: Vec::new(),
            makespan: Duration::ZERO,
            calls: 0,
            chunks: 0,
            honesty: Honesty::default(),
            traffic: Traffic::default(),
            earlier: None,
            epochs: Vec::new(),
            order: truth.work.order,
            zero: truth.zero,
        }
    }

    /// Sorts the pieces, and converts their times to the scenario's clock.
    pub(crate) fn ended_at(mut self, now: Duration) -> Self {
        self.pieces.sort_by_key(|piece| (piece.host, piece.start, piece.end));
        for piece in &mut self.pieces {
            piece.start -= self.zero;
            piece.end -= self.zero;
            if let Fate::Sent(time) = &mut piece.fate {
                *time -= self.zero;
            }
        }
        Self { makespan: now - self.zero, ..self }
    }

    /// The runs of pieces that one host computed without a pause, and sent together or not at all.
    fn stretches(&self) -> impl Iterator<Item = &[Piece]> {
        self.pieces.chunk_by(|a, b| (a.host, a.end, a.sent()) == (b.host, b.start, b.sent()))
    }

    /// Scores a run of `scenario`.
    pub fn score(&self, scenario: &Scenario) -> Score {
        let makespan = self.makespan.as_secs_f64();
        let ideal = scenario.ideal();
        let spent = self.pieces.iter().map(|&Piece { host, start, end, .. }| {
            scenario.hosts[host as usize].capacity(start.as_secs_f64(), end.as_secs_f64())
        });
        let reports = self.stretches().filter(|stretch| stretch[0].sent().is_some()).count();
        let (longest, mean) =
            self.epochs.iter().fold((0.0, 0.0), |(longest, mean), (hosts, busy)| {
                let all = || busy.values().copied();
                (longest + all().fold(0.0, f64::max), mean + all().sum::<f64>() / *hosts as f64)
            });
        Score {
            traffic: self.traffic,
            imbalance: (mean > 0.0).then_some(longest / mean),
            earlier: self.earlier,
            power: scenario.has_power().then(|| PowerScore::new(scenario, self)),
            makespan,
            ideal,
            over_ideal: makespan / ideal,
            wasted: spent.sum::<f64>() / scenario.work() - 1.0,
            reports_per_host_minute: 60.0 * reports as f64 / scenario.hosts.len() as f64 / makespan,
            chunks: self.chunks,
            calls: self.calls,
            checking: self.honesty,
        }
    }

    /// Writes a line of JSON for each stretch of computing.
    pub fn write(&self, mut file: impl Write) -> io::Result<()> {
        for stretch in self.stretches() {
            let positions = stretch.iter().flat_map(|piece| piece.range.start..piece.range.end);
            let line = TraceLine {
                host: stretch[0].host,
                start: stretch[0].start.as_secs_f64(),
                end: stretch[stretch.len() - 1].end.as_secs_f64(),
                sent: stretch[0].sent().map(|time| time.as_secs_f64()),
                blocks: positions.map(|position| self.order.block_at(position).0).collect(),
                suspended: match stretch[stretch.len() - 1].fate {
                    Fate::Suspended(position) => Some(self.order.block_at(position).0),
                    _ => None,
                },
            };
            serde_json::to_writer(&mut file, &line)?;
            file.write_all(b"\n")?;
        }
        file.flush()
    }
}
