//! A round's attempts as the scheduler knows them. A restart waits for these, and there may be millions.

use std::collections::HashMap;

use anyhow::{Context, Result};
use idlegrid_common::{AttemptId, BlockRange, HostId, RoundId};
use idlegrid_scheduler::Delivery;
use sqlx::{AnyConnection, Row};
use tokio::task::spawn_blocking;

use super::{Store, numbers, only, optional_number};

/// A page of attempts comes as one text, since a row costs the driver ten times what its words do.
const PAGE: &str = "
    SELECT MAX(id) AS last, string_agg(concat_ws(' ', id, host, range_start, range_end, accepted, checks), ';') AS page
    FROM (SELECT id, host, range_start, range_end, accepted, checks FROM attempts
          WHERE job = $1 AND round = $2 AND id > $3 ORDER BY id LIMIT 20000) AS some_attempts";

impl Store {
    /// A round's attempts, oldest first.
    pub async fn deliveries(&self, of: RoundId) -> Result<Vec<Delivery>> {
        // Through the writer, so that it comes after a commit whose outcome was never heard.
        let mut transaction = self.writer.begin().await?;
        let deliveries = read(&mut transaction, of).await?;
        transaction.commit().await?;
        Ok(deliveries)
    }
}

pub(super) async fn read(connection: &mut AnyConnection, of: RoundId) -> Result<Vec<Delivery>> {
    let job = of.job.0.cast_signed();
    // One page is taken apart while the next is read.
    let (mut after, mut parsing) = (0, spawn_blocking(|| anyhow::Ok(Vec::new())));
    loop {
        let query = sqlx::query(PAGE).bind(job).bind(i64::from(of.round.0)).bind(after);
        let row = only(query.fetch_all(&mut *connection).await?)?;
        let Some(last) = optional_number(&row, "last")? else { break };
        let mut all = parsing.await??;
        after = last.cast_signed();
        parsing = spawn_blocking(move || {
            let start = all.len();
            for line in row.try_get::<&str, _>("page")?.split(';') {
                all.push(
                    parse(line).with_context(|| format!("an attempt is damaged: {line:.200}"))?,
                );
            }
            all[start..].sort_unstable_by_key(|delivery: &Delivery| delivery.id);
            Ok(all)
        });
    }
    let query =
        sqlx::query("SELECT host, void_until FROM contributions WHERE job = $1 AND void_until > 0");
    let rows = query.bind(job).fetch_all(connection).await?;
    let voids = rows.iter().map(|row| numbers(row, ["host", "void_until"]).map(<(_, _)>::from));
    let (voids, mut all) = (voids.collect::<Result<HashMap<u64, u64>>>()?, parsing.await??);
    for delivery in &mut all {
        delivery.is_void = voids.get(&delivery.host.0).is_some_and(|&until| delivery.id.0 <= until);
    }
    Ok(all)
}

fn parse(line: &str) -> Option<Delivery> {
    let mut words = line.split(' ');
    let mut number = || words.next()?.parse().ok();
    let (id, host, range) =
        (AttemptId(number()?), HostId(number()?), BlockRange::new(number()?, number()?));
    let mut set = || serde_json::from_str(words.next()?).ok();
    Some(Delivery { id, host, range, accepted: set()?, checks: set()?, is_void: false })
}
