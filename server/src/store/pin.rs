//! Keeps a running server from deleting blobs while another process reads them.

use std::time::Duration;

use anyhow::Result;
use sqlx::Connection;

use super::{Store, now_ms, run, schema};

/// How long a pin lasts unless it is renewed, and so how long a reader that dies delays deletions. It is far
/// more than two machines' clocks differ by.
const PIN_LIFE: Duration = Duration::from_secs(600);
const RENEW_EVERY: Duration = Duration::from_secs(30);

impl Store {
    /// Whether a backup or a check is reading blobs. If not, a blob that was found unused before this call
    /// is safe to delete, because no later snapshot can refer to it.
    pub async fn is_pinned(&self) -> Result<bool> {
        let query =
            sqlx::query("SELECT id FROM pins WHERE until_ms > $1").bind(now_ms().cast_signed());
        Ok(!query.fetch_all(&self.readers).await?.is_empty())
    }
}

/// Runs `reading` while a pin in the database keeps the server from deleting blobs.
///
/// It runs `reading` even if the pin cannot be written, as on a full disk or in an old format. `reading` may
/// then find that a blob is missing.
pub async fn while_pinned<T>(url: &str, reading: impl Future<Output = Result<T>>) -> Result<T> {
    let id = getrandom::u64()?;
    let pin = async |life: Duration| {
        let mut connection = schema::connect(url).await?;
        let sql = "INSERT INTO pins VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET until_ms = $2";
        run(&mut connection, sql, [id, now_ms() + life.as_millis() as u64]).await?;
        run(&mut connection, "DELETE FROM pins WHERE until_ms <= $1", [now_ms()]).await?;
        anyhow::Ok(connection.close().await?)
    };
    pin(PIN_LIFE).await.ok();
    let renewing = async {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            pin(PIN_LIFE).await.ok();
        }
    };
    let outcome = tokio::select! { outcome = reading => outcome, never = renewing => never };
    pin(Duration::ZERO).await.ok();
    outcome
}
