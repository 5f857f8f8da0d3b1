//! The table `settings`: named values that all servers of a grid share.

use anyhow::Result;
use idlegrid_api::GridSettings;
use idlegrid_common::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{AnyConnection, Row};

use super::{Statement, Store, one_row};

/// The names of the settings that record a grid's identity.
pub(crate) mod names {
    /// The grid's random id.
    pub const GRID_ID: &str = "grid_id";
    /// The text that the blob store's owner file has if the store belongs to this database.
    pub const BLOBS_OWNER: &str = "blobs_claim";
    /// Where the blob store was when this database last took ownership of it.
    pub const BLOBS_PLACE: &str = "blobs_place";
}

impl Store {
    /// The value of a setting, if it has one.
    pub async fn value(&self, name: &str) -> Result<Option<String>> {
        value_of(&mut *self.readers.acquire().await?, name).await
    }

    /// The key that signs leases. If there is none yet, `fresh` is stored as the key.
    pub async fn lease_key(&self, fresh: Digest) -> Result<Digest> {
        Ok(self.get_or_set("lease_key", &fresh.to_string(), false).await?.try_into()?)
    }

    /// Returns the value of a setting. First sets it to `own`, if it has no value or if `overwrites` is
    /// true.
    pub async fn get_or_set(&self, name: &str, own: &str, overwrites: bool) -> Result<String> {
        // Write nothing if nothing changes, so that a server can start on a full disk.
        if let Some(known) = self.value(name).await?.filter(|known| !overwrites || known == own) {
            return Ok(known);
        }
        let query = sqlx::query(
            "INSERT INTO settings (name, value) VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET value = CASE WHEN $3 = 1 THEN $2 ELSE settings.value END RETURNING value",
        );
        let rows = query.bind(name).bind(own).bind(i64::from(overwrites)).commit(&self.writer);
        Ok(one_row(rows.await?)?.try_get("value")?)
    }

    /// The grid's settings, as the admin has set them.
    pub async fn settings(&self) -> Result<GridSettings> {
        self.setting("grid").await
    }

    /// Replaces the grid's settings.
    pub async fn set_settings(&self, settings: &GridSettings) -> Result<()> {
        self.set_setting("grid", settings).await
    }

    /// Parses a setting's JSON. Returns the default if the setting has no value.
    pub(crate) async fn setting<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        self.value(name)
            .await?
            .map_or_else(|| Ok(T::default()), |it| Ok(serde_json::from_str(&it)?))
    }

    pub(crate) async fn set_setting(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.get_or_set(name, &serde_json::to_string(value)?, true).await.map(drop)
    }
}

pub(super) async fn value_of(connection: &mut AnyConnection, name: &str) -> Result<Option<String>> {
    let query = sqlx::query("SELECT value FROM settings WHERE name = $1").bind(name);
    Ok(query.fetch_optional(connection).await?.map(|row| row.try_get("value")).transpose()?)
}
