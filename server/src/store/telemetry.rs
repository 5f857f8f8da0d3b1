//! What the pages show of the past. It is written every few seconds, so a crash loses the latest.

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
/// Far more than any fleet does in a step, and little enough that a day's sum does not overflow.
const MAX_STEP_WORK: f64 = 1e14;

/// A job's history, but for its lanes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HistorySummary {
    /// How many lanes it has.
    pub lanes: u64,
    /// All of their stretches as one.
    pub total: Stretch,
    /// What its parts took, once it has ended, unless it is a picture.
    pub heat: Option<HeatMap>,
    /// What has travelled for it.
    pub traffic: Traffic,
    /// What has been drawn for it.
    pub joules: Joules,
}

/// What has changed of a job's history.
pub struct HistoryUpdate {
    /// Whose.
    pub job: JobId,
    /// The whole of it.
    pub summary: HistorySummary,
    /// Each with its number, from 0.
    pub lanes: Vec<(u64, Lane)>,
}

/// A host, as last seen.
pub struct HostSeen {
    /// Which.
    pub host: HostId,
    /// Its devices.
    pub devices: Vec<DeviceStatus>,
    /// When.
    pub seen_ms: u64,
}

/// What has changed lately.
#[derive(Default)]
pub struct TelemetryBatch {
    /// Of jobs.
    pub histories: Vec<HistoryUpdate>,
    /// Of hosts.
    pub sightings: Vec<HostSeen>,
    /// Operations to add to the step that starts at each time.
    pub work: BTreeMap<u64, f64>,
    /// Energy to add to those steps,
    pub power: BTreeMap<u64, PowerStep>,
    /// and to hosts.
    pub drawn: Vec<(HostId, Joules)>,
}

impl Store {
    /// Stores them in one commit.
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
            Ok([Value::from(host.0), serde_json::to_string(devices)?.into(), (*seen_ms).into()])
        };
        let sql =
            "UPDATE hosts SET devices = COALESCE(NULLIF(column2, '[]'), devices), seen_ms = column3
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

    /// A job's summary, which is empty if no device has had any of it.
    pub async fn summary(&self, job: JobId) -> Result<HistorySummary> {
        let query =
            sqlx::query("SELECT summary FROM histories WHERE job = $1").bind(job.0.cast_signed());
        let row = query.fetch_optional(&self.readers).await?;
        row.map_or_else(|| Ok(HistorySummary::default()), |row| json(&row, "summary"))
    }

    /// At most `limit` of a job's lanes, from the number `first` on.
    pub async fn lanes(&self, job: JobId, first: u64, limit: u32) -> Result<Vec<Lane>> {
        let query = sqlx::query(
            "SELECT lane FROM lanes WHERE job = $1 AND number >= $2 ORDER BY number LIMIT $3",
        );
        let query = query.bind(job.0.cast_signed()).bind(cursor(first)).bind(i64::from(limit));
        query.fetch_all(&self.readers).await?.iter().map(|row| json(row, "lane")).collect()
    }

    /// The operations in each span of `step_ms` from `start_ms` that has any, by its number.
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
        Ok([Value::from(update.job.0), (*number).into(), serde_json::to_string(lane)?.into()])
    };
    let sql = "INSERT INTO lanes (job, number, lane) {rows} ON CONFLICT (job, number) DO UPDATE SET lane = excluded.lane";
    for_rows(connection, sql, update.lanes.iter().map(row).collect::<Result<_>>()?).await.map(drop)
}
