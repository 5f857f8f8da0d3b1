//! The login that `idlegrid login` saves in the user's settings folder.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use idlegrid_common::{Address, SecretId};
use serde::{Deserialize, Serialize};

/// The contents of `login.json`.
#[derive(Serialize, Deserialize)]
pub struct SavedLogin {
    /// The grid that issued the token.
    #[serde(flatten)]
    pub server: Address,
    /// An API token.
    pub token: String,
    /// The token's id, by which `idlegrid logout` revokes it.
    pub token_id: SecretId,
}

impl SavedLogin {
    /// Where it is saved, unless the user has no settings folder.
    pub fn file() -> Option<PathBuf> {
        Some(dirs::config_dir()?.join("idlegrid").join("login.json"))
    }

    /// Returns `None` if no login is saved.
    pub fn load() -> Result<Option<Self>> {
        let Some(file) = Self::file() else { return Ok(None) };
        let bytes = match fs::read(&file) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            read => read.with_context(|| format!("cannot read {}", file.display()))?,
        };
        // Drop the parser's error, which could quote the token.
        let login = serde_json::from_slice(&bytes).ok();
        login.map(Some).with_context(|| {
            format!("{} is damaged; use `idlegrid login` or `idlegrid logout`", file.display())
        })
    }

    /// Replaces any saved login. Only this user can read the file, since it is made as a temporary file.
    pub fn save(&self) -> Result<()> {
        let file = Self::file().context("this user has no folder for settings")?;
        let write = || {
            let folder = file.parent().context("it is in no folder")?;
            fs::create_dir_all(folder)?;
            let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
            temporary.write_all(&serde_json::to_vec_pretty(self)?)?;
            anyhow::Ok(temporary.persist(&file).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }
}
