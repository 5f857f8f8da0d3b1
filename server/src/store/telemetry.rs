//! The history that the web pages show: timelines, throughput, power, and when hosts were last seen. It is
//! written every few seconds, so a crash loses the latest.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::{DeviceStatus, HeatMap, Lane, Stretch, Traffic};
use idlegrid_common::{HostId, JobId};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::{Joules, PowerStep, Store, Value, cursor, energy, for_rows, json, ms_ago, number, run};

/// Throughput is counted in steps of this length.
pub const THROUGHPUT_STEP_MS: u64 = 5000;
const THROUGHPUT_LIFE: Duration = Duration::from_secs(25 * 3600);
/// The limit on one step's work, in thousands of operations. It is far more than any fleet does, and small
/// enough that a day's sum does not overflow.
const MAX_STEP_WORK: f64 = 1e14;

/// A job's history without its lanes. A lane is one device's row in the job's timeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HistorySummary {
    /// How many lanes the history has.
    pub lanes: u64,
    /// The stretches of all lanes, merged into one.
    pub total: Stretch,
    /// How long each part of the job took. It is set when the job ends, unless the job is a picture.
    pub heat: Option<HeatMap>,
    /// The data that has been transferred for the job.
    pub traffic: Traffic,
    /// The energy that the job has used.
    pub joules: Joules,
}

/// The changes to a job's history since it was last stored.
pub struct HistoryUpdate {
    /// The job.
    pub job: JobId,
    /// The whole summary, which replaces the stored one.
    pub summary: HistorySummary,
    /// The lanes that have changed, each with its index.
    pub lanes: Vec<(u64, Lane)>,
}

/// A host as it was at its latest call.
pub struct HostSeen {
    /// The host.
    pub host: HostId,
    /// Its devices. If this is empty, the stored list is kept.
    pub devices: Vec<DeviceStatus>,
    /// When it called, in milliseconds since 1970.
    pub seen_ms: u64,
}

/// The telemetry that has built up since the last write.
#[derive(Default)]
pub struct TelemetryBatch {
    /// The changes to jobs' histories.
    pub histories: Vec<HistoryUpdate>,
    /// The hosts that have called.
    pub sightings: Vec<HostSeen>,
    /// Operations to add to the grid's throughput, by the start of their step.
    pub work: BTreeMap<u64, f64>,
    /// Energy to add to the grid's power, by the start of its step.
    pub power: BTreeMap<u64, PowerStep>,
    /// Energy to add to each host's total.
    pub drawn: Vec<(HostId, Joules)>,
}

impl Store {
    /// Stores a batch in one commit, and deletes the steps of throughput and power that have expired.
    pub async fn write_telemetry(&self, batch: &TelemetryBatch) -> Result<()> {
        let TelemetryBatch { histories, sightings, work, power, drawn } = batch;
        if histories.len() + sightings.len() + work.len() + power.len() + drawn.len() == 0 {
            return Ok(());
        }
        let mut transaction = self.writer.begin().await?;
        for history in &batch.histories {
            write_history(&mut transaction, history).await?;
        }
        let row = |HostSeen { host, devices, seen_ms }: &HostSeen| {
            let json = serde_json::to_string(devices)?;
            let words = super::search::device_words(devices);
            Ok([Value::from(host.0), json.into(), (*seen_ms).into(), words.into()])
        };
        let sql =
            "UPDATE hosts SET devices = COALESCE(NULLIF(column2, '[]'), devices), seen_ms = column3,
                 device_words = COALESCE(NULLIF(column4, ''), device_words)
             FROM ({rows}) AS sightings WHERE id = column1";
        for_rows(&mut transaction, sql, sightings.iter().map(row).collect::<Result<_>>()?).await?;
        for (&start_ms, operations) in &batch.work {
            let sql = "INSERT INTO throughput (start_ms, work) VALUES ($1, $2)
                       ON CONFLICT (start_ms) DO UPDATE SET work = throughput.work + excluded.work";
            run(&mut transaction, sql, [start_ms, (operations / 1e3).min(MAX_STEP_WORK) as u64])
                .await?;
        }
        for (&start_ms, &step) in power {
            energy::add_step(&mut transaction, start_ms, step).await?;
        }
        energy::add_to_hosts(&mut transaction, drawn).await?;
        let lapsed = ms_ago(THROUGHPUT_LIFE).cast_unsigned();
        run(&mut transaction, "DELETE FROM throughput WHERE start_ms < $1", [lapsed]).await?;
        run(&mut transaction, "DELETE FROM power WHERE start_ms < $1", [lapsed]).await?;
        Ok(transaction.commit().await?)
    }

    /// The summary of a job's history. It is empty if no device has worked on the job.
    pub async fn summary(&self, job: JobId) -> Result<HistorySummary> {
        let query =
            sqlx::query("SELECT summary FROM histories WHERE job = $1").bind(job.0.cast_signed());
        let row = query.fetch_optional(&self.readers).await?;
        row.map_or_else(|| Ok(HistorySummary::default()), |row| json(&row, "summary"))
    }

    /// At most `limit` of a job's lanes, starting at the index `first`.
    pub async fn lanes(&self, job: JobId, first: u64, limit: u32) -> Result<Vec<Lane>> {
        let query = sqlx::query(
            "SELECT lane FROM lanes WHERE job = $1 AND number >= $2 ORDER BY number LIMIT $3",
        );
        let query = query.bind(job.0.cast_signed()).bind(cursor(first)).bind(i64::from(limit));
        query.fetch_all(&self.readers).await?.iter().map(|row| json(row, "lane")).collect()
    }

    /// The grid's operations in spans of `step_ms` from `start_ms`, each with its index. Spans with none are
    /// left out.
    pub async fn throughput(&self, start_ms: u64, step_ms: u64) -> Result<Vec<(u64, f64)>> {
        let query = sqlx::query(
            "SELECT (start_ms - $1) / $2 AS span, CAST(SUM(work) AS BIGINT) AS work FROM throughput WHERE start_ms >= $1 GROUP BY 1",
        );
        let rows = query
            .bind(start_ms.cast_signed())
            .bind(step_ms.cast_signed())
            .fetch_all(&self.readers)
            .await?;
        rows.iter()
            .map(|row| Ok((number(row, "span")?, number(row, "work")? as f64 * 1e3)))
            .collect()
    }
}

pub(super) async fn write_history(
    connection: &mut AnyConnection,
    update: &HistoryUpdate,
) -> Result<()> {
    let job = update.job.0.cast_signed();
    let query = sqlx::query(
        "INSERT INTO histories (job, summary) VALUES ($1, $2) ON CONFLICT (job) DO UPDATE SET summary = excluded.summary",
    );
    query.bind(job).bind(serde_json::to_string(&update.summary)?).execute(&mut *connection).await?;
    let row = |(number, lane): &(u64, Lane)| {
        Ok([Value::from(update.job.0), (*number).into(), compact_json(lane)?.into()])
    };
    let sql = "INSERT INTO lanes (job, number, lane) {rows} ON CONFLICT (job, number) DO UPDATE SET lane = excluded.lane";
    for_rows(connection, sql, update.lanes.iter().map(row).collect::<Result<_>>()?).await.map(drop)
}

/// A lane's JSON, in which the lane and its stretches are arrays of their fields, in order. That is a third of the
/// size, and serde reads it into a [`Lane`] as it does an object.
fn compact_json(lane: &Lane) -> serde_json::Result<String> {
    let Lane { host, name, device, busy_seconds, stretches } = lane;
    let fields = |&Stretch { start, end, chunks, accepted, checks, copied, lost, open }| {
        (start, end, chunks, accepted, checks, copied, lost, open)
    };
    serde_json::to_string(&(
        host,
        name,
        device,
        busy_seconds,
        Vec::from_iter(stretches.iter().map(fields)),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_a_stored_lanes_fields_is_fixed() {
        let stored =
            r#"[7,"pc",{"index":1,"name":"a","driver":"b"},9.5,[[0.5,1.5,2,3,4,5,6,true]]]"#;
        let lane: Lane = serde_json::from_str(stored).unwrap();
        assert_eq!(compact_json(&lane).unwrap(), stored);
    }
}
