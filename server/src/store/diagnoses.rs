//! What trusted PCs have answered when an admin asked for their findings and their log.

use anyhow::Result;
use idlegrid_common::HostId;
use idlegrid_common::protocol::Diagnosis;

use super::{Statement, Store, json, now_ms, number};

impl Store {
    /// A host's latest answer, and when it was given.
    pub async fn diagnosis(&self, host: HostId) -> Result<Option<(Diagnosis, u64)>> {
        let query =
            sqlx::query("SELECT * FROM diagnoses WHERE host = $1").bind(host.0.cast_signed());
        let row = query.fetch_optional(&self.readers).await?;
        row.map(|row| Ok((json(&row, "diagnosis")?, number(&row, "answered_ms")?))).transpose()
    }

    /// Replaces that.
    pub async fn set_diagnosis(&self, host: HostId, diagnosis: &Diagnosis) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO diagnoses VALUES ($1, $2, $3) ON CONFLICT (host) DO UPDATE SET diagnosis = $2, answered_ms = $3",
        );
        let query = query.bind(host.0.cast_signed()).bind(serde_json::to_string(diagnosis)?);
        query.bind(now_ms().cast_signed()).commit(&self.writer).await.map(drop)
    }
}
