//! An SVG of who computed what and when: a panel for each run, and in it a row for each host.

use std::fmt::{self, Write};

use idlegrid_api::spec::Rule;
use idlegrid_common::RangeSet;

use crate::scenario::Scenario;
use crate::trace::{Fate, Piece, Trace};

const WIDTH: f64 = 960.0;
const MARGIN: f64 = 20.0;
const LEGEND_HEIGHT: f64 = 34.0;
const TITLE_HEIGHT: f64 = 26.0;
const AXIS_HEIGHT: f64 = 26.0;
/// The most hosts that are drawn.
const MAX_ROWS: usize = 500;
/// When runs are compared, time is cut off at this many times the ideal.
const MAX_SPAN: f64 = 3.0;
/// Pieces that are narrower than this many pixels are drawn together.
const FINEST: f64 = 1.0;

const STYLE: &str = "text{font:13px sans-serif;fill:#222}.tick{font-size:11px;fill:#555}\
    .even{fill:#2f6fb0}.odd{fill:#8db9e2}.repeated{fill:#f0a30a}.lost{fill:#d1342f}\
    .suspended{fill:#7a5bb0}.idle{fill:#e3e3e3}.ideal{stroke:#111;stroke-dasharray:4 3}";
const LEGEND: [(&str, &str); 6] = [
    ("even", ""),
    ("odd", "chunks"),
    ("repeated", "repeated or cancelled"),
    ("lost", "lost"),
    ("suspended", "suspended"),
    ("idle", "online and idle"),
];

/// Draws runs of one scenario on one time scale.
pub fn plot(scenario: &Scenario, runs: &[(Rule, &Trace)]) -> String {
    let ideal = scenario.ideal();
    let longest = runs.iter().map(|(_, trace)| trace.makespan.as_secs_f64()).fold(ideal, f64::max);
    let mut rows: Vec<usize> = (0..scenario.hosts.len()).collect();
    rows.sort_by(|&a, &b| scenario.hosts[b].speed.total_cmp(&scenario.hosts[a].speed));
    rows.truncate(MAX_ROWS);
    let room = if runs.len() > 1 { 150.0 } else { 600.0 };
    let plot = Plot {
        scenario,
        ideal,
        span: 1.02 * if runs.len() > 1 { longest.min(MAX_SPAN * ideal) } else { longest },
        row_height: (room / rows.len() as f64).floor().clamp(2.0, 16.0),
        rows,
    };
    let mut svg = String::new();
    // Writing to a string cannot fail.
    plot.draw(&mut svg, runs).ok();
    svg
}

struct Plot<'a> {
    scenario: &'a Scenario,
    ideal: f64,
    /// The seconds that the width shows.
    span: f64,
    /// Hosts, fastest first.
    rows: Vec<usize>,
    row_height: f64,
}

impl Plot<'_> {
    fn x(&self, time: f64) -> f64 {
        MARGIN + (WIDTH - 2.0 * MARGIN) * (time / self.span).min(1.0)
    }

    fn draw(&self, svg: &mut String, runs: &[(Rule, &Trace)]) -> fmt::Result {
        let panel = TITLE_HEIGHT + self.rows.len() as f64 * self.row_height + AXIS_HEIGHT;
        let height = LEGEND_HEIGHT + panel * runs.len() as f64;
        writeln!(
            svg,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">
<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>"##
        )?;
        self.draw_legend(svg)?;
        for (place, &(rule, trace)) in runs.iter().enumerate() {
            let top = LEGEND_HEIGHT + panel * place as f64 + TITLE_HEIGHT;
            let makespan = trace.makespan.as_secs_f64();
            writeln!(
                svg,
                r#"<g transform="translate(0 {top})"><text x="{MARGIN}" y="-7"><tspan font-weight="bold">{rule}</tspan>: ends after {makespan:.1} s, {:.3} times the ideal</text>"#,
                makespan / self.ideal
            )?;
            self.draw_rows(svg, trace)?;
            self.draw_axis(svg)?;
            writeln!(svg, "</g>")?;
        }
        writeln!(svg, "</svg>")
    }

    fn draw_legend(&self, svg: &mut String) -> fmt::Result {
        let mut x = MARGIN;
        for (class, label) in LEGEND {
            write!(svg, r#"<rect class="{class}" x="{x}" y="11" width="12" height="12"/>"#)?;
            write!(svg, r#"<text x="{}" y="22">{label}</text>"#, x + 17.0)?;
            x += if label.is_empty() { 12.0 } else { 40.0 + 6.5 * label.len() as f64 };
        }
        let right = WIDTH - MARGIN;
        let shown = self.rows.len();
        let all = self.scenario.hosts.len();
        let hosts = if shown < all { format!("{shown} of {all}") } else { all.to_string() };
        writeln!(
            svg,
            r#"<text x="{right}" y="22" text-anchor="end">{hosts} hosts, fastest at the top; dashed: the ideal</text>"#
        )
    }

    fn draw_rows(&self, svg: &mut String, trace: &Trace) -> fmt::Result {
        let repeated = repeats(self.scenario, trace);
        let makespan = trace.makespan.as_secs_f64();
        let height = if self.row_height > 3.0 { self.row_height - 1.0 } else { self.row_height };
        for (row, &host) in self.rows.iter().enumerate() {
            let windows = self.scenario.hosts[host].online.iter();
            let online = windows
                .map(|w| ("idle", self.x(w.0), self.x(w.1.unwrap_or(makespan).min(makespan))));
            let first = trace.pieces.partition_point(|piece| (piece.host as usize) < host);
            let pieces =
                trace.pieces[first..].iter().take_while(|piece| piece.host as usize == host);
            let y = row as f64 * self.row_height;
            for (class, left, right) in online.chain(self.bars(pieces.zip(&repeated[first..]))) {
                if right - left >= 0.05 {
                    let width = right - left;
                    write!(
                        svg,
                        r#"<rect class="{class}" x="{left:.1}" y="{y}" width="{width:.1}" height="{height}"/>"#
                    )?;
                }
            }
            writeln!(svg)?;
        }
        Ok(())
    }

    /// One host's pieces as bars, each with its CSS class and its edges. The shade changes at each
    /// new lease.
    fn bars<'p>(
        &self,
        pieces: impl Iterator<Item = (&'p Piece, &'p bool)>,
    ) -> Vec<(&str, f64, f64)> {
        let mut bars = Vec::<(&str, f64, f64)>::new();
        let mut lease = None;
        let mut is_odd = true;
        for (piece, &is_repeat) in pieces {
            let [left, right] = [piece.start, piece.end].map(|time| self.x(time.as_secs_f64()));
            let is_wide = bars.last().is_none_or(|&(_, from, _)| left - from >= FINEST);
            is_odd ^= lease.replace(piece.lease) != Some(piece.lease) && is_wide;
            let class = match piece.fate {
                Fate::Lost => "lost",
                Fate::Suspended(_) => "suspended",
                Fate::Sent(_) if !is_repeat => ["even", "odd"][usize::from(is_odd)],
                _ => "repeated",
            };
            match bars.last_mut() {
                Some((last, _, to)) if *last == class && left - *to < FINEST / 2.0 => *to = right,
                _ => bars.push((class, left, right)),
            }
        }
        bars
    }

    fn draw_axis(&self, svg: &mut String) -> fmt::Result {
        let x = self.x(self.ideal);
        let bottom = self.rows.len() as f64 * self.row_height;
        write!(
            svg,
            r#"<line class="ideal" x1="{x:.1}" x2="{x:.1}" y1="-3" y2="{}"/>"#,
            bottom + 3.0
        )?;
        let power = 10f64.powf((self.span / 10.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|digit| digit * power);
        let step = steps.into_iter().find(|step| self.span / step <= 12.0).unwrap_or(10.0 * power);
        let digits = (-step.log10().floor()).max(0.0) as usize;
        for time in (0..=(self.span / step) as u32).map(|tick| f64::from(tick) * step) {
            let x = self.x(time);
            let y = bottom + 15.0;
            write!(
                svg,
                r#"<text class="tick" x="{x:.1}" y="{y}" text-anchor="middle">{time:.digits$} s</text>"#
            )?;
        }
        Ok(())
    }
}

/// For each piece, whether most of its blocks had reached the server before it did.
fn repeats(scenario: &Scenario, trace: &Trace) -> Vec<bool> {
    let arrival = |piece: &Piece| {
        Some(piece.sent()?.as_secs_f64() + scenario.hosts[piece.host as usize].rtt / 2.0)
    };
    let mut arrivals: Vec<_> = trace
        .pieces
        .iter()
        .enumerate()
        .filter_map(|(at, piece)| Some((arrival(piece)?, at)))
        .collect();
    arrivals.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut stored = RangeSet::default();
    let mut repeats = vec![false; trace.pieces.len()];
    for (_, at) in arrivals {
        let range = trace.pieces[at].range;
        let before = stored.len();
        stored.insert(range);
        repeats[at] = 2 * (stored.len() - before) < range.len();
    }
    repeats
}
