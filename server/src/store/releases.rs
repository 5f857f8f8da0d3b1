//! The releases of the agent that the grid offers.

use anyhow::Result;
use idlegrid_common::protocol::Release;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::AnyConnection;

use super::{Statement, Store, digest, json, orphans};

impl Store {
    /// Each platform's release, with how far it has spread.
    pub async fn releases<R: DeserializeOwned>(&self) -> Result<Vec<(Release, R)>> {
        let rows =
            sqlx::query("SELECT signed, rollout FROM releases").fetch_all(&self.readers).await?;
        rows.iter().map(|row| Ok((json(row, "signed")?, json(row, "rollout")?))).collect()
    }

    /// Adds one, in place of any for its platform.
    pub async fn set_release(&self, release: &Release, rollout: &impl Serialize) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        remove(&mut transaction, &release.platform).await?;
        sqlx::query(
            "INSERT INTO releases (platform, digest, signed, rollout) VALUES ($1, $2, $3, $4)",
        )
        .bind(release.platform.clone())
        .bind(release.digest.to_string())
        .bind(serde_json::to_string(release)?)
        .bind(serde_json::to_string(rollout)?)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    /// Records how far a platform's release has spread.
    pub async fn set_rollout(&self, platform: &str, rollout: &impl Serialize) -> Result<()> {
        let query = sqlx::query("UPDATE releases SET rollout = $1 WHERE platform = $2");
        query
            .bind(serde_json::to_string(rollout)?)
            .bind(platform.to_owned())
            .commit(&self.writer)
            .await
            .map(drop)
    }

    /// Removes a platform's release.
    pub async fn remove_release(&self, platform: &str) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        remove(&mut transaction, platform).await?;
        Ok(transaction.commit().await?)
    }
}

async fn remove(connection: &mut AnyConnection, platform: &str) -> Result<()> {
    let query = sqlx::query("DELETE FROM releases WHERE platform = $1 RETURNING digest")
        .bind(platform.to_owned());
    let Some(row) = query.fetch_optional(&mut *connection).await? else { return Ok(()) };
    orphans::add(connection, digest(&row, "digest")?).await
}
