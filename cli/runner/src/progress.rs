//! Follows a job to its end: a bar on a terminal, and an occasional line anywhere else.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use idlegrid_api::{ArraySummary, JobState, JobStatus, Prospect, Trouble};
use idlegrid_common::protocol::{plain_lines, plain_text};
use idlegrid_console::note;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::client::Client;
use crate::job::frame_files::FrameFiles;

/// The longest between two looks at the job. Its end is heard of at once.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const LINE_EVERY: Duration = Duration::from_secs(5);
pub const LATE: &str =
    "the deadline cannot be met on the devices that there are, so it runs flat out";
const TRIES: u32 = 3;
const BAR_STEPS: u64 = 1000;

/// What to do when devices fail, and nothing gets done.
#[derive(Clone, Copy)]
pub enum OnTrouble {
    /// Other PCs may yet come.
    Wait,
    /// The grid has only so many devices: fail once all of them have, repeatedly.
    GiveUp { devices: u32 },
}

impl OnTrouble {
    fn cause_to_give_up(self, job: &JobStatus) -> Option<&String> {
        let Self::GiveUp { devices } = self else { return None };
        let is_hopeless =
            |trouble: &&Trouble| trouble.devices >= devices && trouble.failures >= TRIES * devices;
        job.obstacle.as_ref().or(job
            .trouble
            .as_ref()
            .filter(is_hopeless)
            .map(|trouble| &trouble.latest))
    }
}

/// A bar for a file that is sent or fetched. It shows only on a terminal.
pub fn transfer_bar(name: &str, bytes: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix} [{bar:30}] {bytes}, {bytes_per_sec}")?;
    let bar = ProgressBar::new(bytes).with_style(style.progress_chars("=> "));
    Ok(bar.with_prefix(printable(name)).with_finish(ProgressFinish::AndClear))
}

/// Returns the status of a job that is done; any other end is an error.
pub async fn follow(client: &Client, job: JobStatus, on_trouble: OnTrouble) -> Result<JobStatus> {
    follow_saving(client, job, on_trouble, None).await
}

/// The same, while it saves `frames` as they end.
pub async fn follow_saving(
    client: &Client,
    mut job: JobStatus,
    on_trouble: OnTrouble,
    mut frames: Option<&mut FrameFiles<'_>>,
) -> Result<JobStatus> {
    show_arrays(&job.arrays);
    warn(&job.warnings);
    let told = job.warnings.len();
    let style =
        ProgressStyle::with_template("job {prefix} [{bar:30}] {msg}")?.progress_chars("=> ");
    let bar = ProgressBar::new(BAR_STEPS)
        .with_style(style)
        .with_prefix(job.id.to_string())
        .with_finish(ProgressFinish::AndClear);
    let mut last_line = Instant::now();
    let mut last_trouble = String::new();
    let mut last_report = Instant::now();
    let mut was_late = false;
    while !job.state.is_final() {
        if let Some(cause) = on_trouble.cause_to_give_up(&job) {
            bail!("the job cannot run on this PC: {}", printable_lines(cause));
        }
        let trouble = job.trouble.as_ref().map(|trouble| &trouble.latest);
        if let Some(news) = job.obstacle.as_ref().or(trouble).filter(|&news| *news != last_trouble)
        {
            bar.suspend(|| note(format_args!("warning: {}", printable_lines(news))));
            last_trouble.clone_from(news);
        }
        if is_late(&job) && !std::mem::replace(&mut was_late, true) {
            bar.suspend(|| note(format_args!("warning: {LATE}")));
        }
        bar.set_position((job.progress * BAR_STEPS as f64) as u64);
        bar.set_message(summary(&job));
        if !std::io::stderr().is_terminal() && last_line.elapsed() >= LINE_EVERY {
            note(format_args!("job {}: {}", job.id, summary(&job)));
            last_line = Instant::now();
        }
        let progress_before = job.progress;
        job = client.wait(job.id, LOOK_EVERY).await?;
        match &mut frames {
            Some(frames) if job.state.is_final() => frames.save_all().await?,
            Some(frames) => frames.catch_up().await?,
            None => {}
        }
        if job.progress != progress_before {
            last_report = Instant::now();
        }
        // Agents report only every few seconds, and have gone on working since.
        job.seconds_left =
            job.seconds_left.map(|left| (left - last_report.elapsed().as_secs_f64()).max(1.0));
    }
    match job.state {
        JobState::Done => {
            bar.finish_and_clear();
            if is_late(&job) {
                note("warning: it has missed its deadline");
            }
            warn(job.warnings.get(told..).unwrap_or_default());
            let checking =
                job.checking.iter().filter(|checking| checking.counts.trusted < job.blocks);
            checking.for_each(|checking| note(printable(&checking.summary)));
            Ok(job)
        }
        JobState::Cancelled => bail!("job {} was cancelled", job.id),
        _ => {
            bail!(
                "job {} failed: {}",
                job.id,
                printable_lines(job.error.as_deref().unwrap_or_default())
            )
        }
    }
}

pub fn is_late(job: &JobStatus) -> bool {
    job.due.as_ref().is_some_and(|due| due.prospect == Prospect::Late)
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(format_args!("warning: {}", printable(warning))));
}

/// Says what was read of a job's arrays and tables.
pub fn show_arrays(arrays: &[ArraySummary]) {
    for array in arrays {
        note(format_args!("read {}", printable(&array.to_string())));
    }
}

fn summary(job: &JobStatus) -> String {
    let devices =
        if job.devices == 1 { "1 device".to_owned() } else { format!("{} devices", job.devices) };
    let state = match job.seconds_left {
        _ if job.state == JobState::Paused => "paused".to_owned(),
        _ if job.obstacle.is_some() => "held up".to_owned(),
        _ if job.progress >= 1.0 => "checking and writing the result".to_owned(),
        _ if job.devices == 0 => "waiting for an agent".to_owned(),
        Some(seconds) => format!("{} left on {devices}", span(seconds)),
        None => format!("starting on {devices}"),
    };
    format!("{}, {state}", percent(job.progress))
}

pub fn percent(share: f64) -> String {
    format!("{}%", (share * 100.0).floor())
}

/// A length of time, in the one or two units that matter.
pub fn span(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        whole @ ..60 => format!("{whole} s"),
        whole @ ..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

/// Text from a server, which must not steer the terminal.
pub fn printable(text: &str) -> String {
    plain_text(text, usize::MAX)
}

/// The same, for text of several lines.
pub fn printable_lines(text: &str) -> String {
    plain_lines(text, usize::MAX)
}
