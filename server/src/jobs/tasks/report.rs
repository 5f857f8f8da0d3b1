//! Reads the outcomes in a report.

use idlegrid_common::protocol::plain_lines;
use idlegrid_common::task::{Ending, Fingerprint, Outcome, outcomes};
use idlegrid_common::{BlockRange, Digest};

use crate::store::FailedTask;

/// How much of a log's end is quoted in a job's error.
const QUOTED_BYTES: usize = 1500;

/// What the server needs to know of a report before it stores it.
pub struct Summary {
    pub failed: Vec<FailedTask>,
    /// Each uploaded output that it names, with the size that it states.
    pub blobs: Vec<(Digest, u64)>,
}

/// `None` unless `result` has one sound outcome for each task in `range`.
pub fn summarise(range: BlockRange, result: &[u8]) -> Option<Summary> {
    let all = outcomes(result).filter(|all| all.len() as u64 == range.len())?;
    let blobs = all.iter().filter_map(|(it, _)| Some((it.blob?, it.output_bytes()))).collect();
    let failed = (range.start..).zip(&all).filter(|(_, (it, _))| !it.ending.is_success());
    Some(Summary {
        failed: failed.map(|(position, (it, _))| describe(position, it)).collect(),
        blobs,
    })
}

fn describe(position: u64, Outcome { ending, log, .. }: &Outcome) -> FailedTask {
    let log = log.trim_end();
    let end = &log[log.ceil_char_boundary(log.len().saturating_sub(QUOTED_BYTES))..];
    // The first words of a log's last line seldom name the item, as in "convert: unable to open 'a.png'".
    let words =
        end.lines().last().unwrap_or_default().split_whitespace().take(2).collect::<String>();
    let signature = format!("{ending} {}", words.replace(char::is_numeric, ""));
    // `grep` and `cmp -s` answer "no" in this way.
    let is_an_answer = *ending == Ending::Exited(1) && log.is_empty();
    let description = if end.is_empty() { ending.to_string() } else { format!("{ending}:\n{end}") };
    FailedTask {
        position,
        description: plain_lines(&description, 2 * QUOTED_BYTES),
        signature: (!is_an_answer).then_some(signature),
        is_retriable: *ending != Ending::Lost,
    }
}

/// A host's run of a task, as a check sees it.
pub struct HostsRun {
    pub fingerprint: Fingerprint,
    /// The bytes of memory that the host says it took.
    pub memory: u64,
}

/// The runs of the `tasks`, in an attempt that holds `range`.
pub fn runs(tasks: BlockRange, range: BlockRange, result: &[u8]) -> Vec<HostsRun> {
    let run = |(Outcome { blob, ending, files, memory, .. }, payload): (Outcome, &[u8])| {
        let output = blob.unwrap_or_else(|| Digest::of(payload));
        HostsRun { fingerprint: Fingerprint { ending, files, output }, memory }
    };
    let all = outcomes(result).unwrap_or_default().into_iter();
    all.skip((tasks.start - range.start) as usize).take(tasks.len() as usize).map(run).collect()
}
