//! The energy that hosts have used, and the admin's power settings.

use std::ops::AddAssign;

use anyhow::Result;
use idlegrid_api::{Energy, PowerSettings};
use idlegrid_common::HostId;
use idlegrid_common::protocol::Source;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use sqlx::any::AnyRow;

use super::{Store, for_rows, number, optional_number, run};

const JOULES_A_KWH: f64 = 3.6e6;

/// Energy in joules, split by the source of the figure, in the order of [`Source::ALL`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Joules(pub [f64; 3]);

impl Joules {
    /// Energy that is all from one source.
    pub fn of(source: Source, joules: f64) -> Self {
        Self(Source::ALL.map(|each| if each == source { joules } else { 0.0 }))
    }

    /// The sum over all sources.
    pub fn total(self) -> f64 {
        self.0.iter().sum()
    }

    /// Multiplies each source's joules by `factor`.
    pub fn times(self, factor: f64) -> Self {
        Self(self.0.map(|joules| joules * factor))
    }

    /// The sources that have any energy, with their joules.
    pub fn parts(self) -> impl Iterator<Item = (Source, f64)> {
        Source::ALL.into_iter().zip(self.0).filter(|part| part.1 > 0.0)
    }

    /// Converts to the API's kilowatt-hours. The cost and the emissions are left unset.
    pub fn energy(self) -> Energy {
        let kwh = self.times(1.0 / JOULES_A_KWH);
        Energy { kwh: kwh.total(), sources: kwh.parts().collect(), ..Energy::default() }
    }

    /// Reads the three columns of millijoules.
    pub(super) fn read(row: &AnyRow) -> Result<Self> {
        let [measured, declared, estimated] =
            ["measured", "declared", "estimated"].map(|it| number(row, it));
        Ok(Self([measured?, declared?, estimated?].map(|milli| milli as f64 / 1e3)))
    }
}

impl AddAssign for Joules {
    fn add_assign(&mut self, more: Self) {
        for (sum, more) in self.0.iter_mut().zip(more.0) {
            *sum += more;
        }
    }
}

/// The energy that a job used, stored when it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobEnergy {
    /// The energy in all.
    pub joules: Joules,
    /// The job's energy efficiency: the least energy that it could have used, divided by what it did use.
    pub oead: Option<f64>,
}

/// The whole grid's power over a span of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PowerStep {
    /// The energy that was used.
    pub joules: Joules,
    /// The power that the scheduler planned for, in watts.
    pub budget: Option<f64>,
    /// The power that was allowed, in watts.
    pub cap: Option<f64>,
}

fn milli(amount: f64) -> u64 {
    (amount * 1e3).round() as u64
}

impl Store {
    /// The admin's power settings.
    pub async fn power_settings(&self) -> Result<PowerSettings> {
        self.setting("power").await
    }

    /// Replaces the power settings.
    pub async fn set_power_settings(&self, settings: &PowerSettings) -> Result<()> {
        self.set_setting("power", settings).await
    }

    /// The grid's power in spans of `step_ms` from `start_ms`, each with its index. Spans with no data are
    /// left out.
    pub async fn power(&self, start_ms: u64, step_ms: u64) -> Result<Vec<(u64, PowerStep)>> {
        let query = sqlx::query(
            "SELECT (start_ms - $1) / $2 AS span, CAST(SUM(measured) AS BIGINT) AS measured,
                 CAST(SUM(declared) AS BIGINT) AS declared, CAST(SUM(estimated) AS BIGINT) AS estimated,
                 CAST(AVG(budget) AS BIGINT) AS budget, CAST(AVG(cap) AS BIGINT) AS cap
             FROM power WHERE start_ms >= $1 GROUP BY 1",
        );
        let rows =
            query.bind(start_ms.cast_signed()).bind(step_ms.cast_signed()).fetch_all(&self.readers);
        let read = |row: &AnyRow| {
            let watts =
                |column| anyhow::Ok(optional_number(row, column)?.map(|milli| milli as f64 / 1e3));
            let step = PowerStep {
                joules: Joules::read(row)?,
                budget: watts("budget")?,
                cap: watts("cap")?,
            };
            Ok((number(row, "span")?, step))
        };
        rows.await?.iter().map(read).collect()
    }
}

pub(super) async fn add_to_hosts(
    connection: &mut AnyConnection,
    drawn: &[(HostId, Joules)],
) -> Result<()> {
    let sql = "UPDATE hosts SET measured = measured + column2, declared = declared + column3, estimated = estimated + column4
               FROM ({rows}) AS drawn WHERE id = column1";
    let rows = drawn.iter().map(|(host, joules)| [host.0].into_iter().chain(joules.0.map(milli)));
    for_rows(connection, sql, rows.collect()).await.map(drop)
}

pub(super) async fn add_step(
    connection: &mut AnyConnection,
    start_ms: u64,
    step: PowerStep,
) -> Result<()> {
    let [measured, declared, estimated] = step.joules.0.map(milli);
    // `u64::MAX` is bound as -1, which the statement stores as NULL.
    let [budget, cap] = [step.budget, step.cap].map(|watts| watts.map_or(u64::MAX, milli));
    let sql = "INSERT INTO power (start_ms, measured, declared, estimated, budget, cap)
               VALUES ($1, $2, $3, $4, NULLIF($5, -1), NULLIF($6, -1))
               ON CONFLICT (start_ms) DO UPDATE SET measured = power.measured + excluded.measured,
                   declared = power.declared + excluded.declared, estimated = power.estimated + excluded.estimated,
                   budget = COALESCE(excluded.budget, power.budget), cap = COALESCE(excluded.cap, power.cap)";
    run(connection, sql, [start_ms, measured, declared, estimated, budget, cap]).await
}
