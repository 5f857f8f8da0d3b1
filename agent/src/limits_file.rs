//! Reads and changes the limits in the agent's folder: the PC's own `limits.toml`, and a copy of its site's.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};

use anyhow::{Context, Result, anyhow, ensure};
use idlegrid_common::decode_text;
use idlegrid_common::protocol::plain_text;
use idlegrid_console::UsageError;
use idlegrid_limits::{Change, Limits, LimitsText, SiteLimits};
use serde::{Deserialize, Serialize};

use crate::folder::{DataFolder, LIMITS, SITE_LIMITS};

const MAX_BYTES: u64 = 64 << 10;
/// As a limit's value, it gives the limit its default, and so leaves it to the PC's site.
const DEFAULT: &str = "default";

/// What the server has last said that the PC's site sets. It is stored, so that it holds from the agent's start.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredSite {
    pub limits: BTreeMap<String, String>,
    /// Whether the agent is a service, whose default for `when` differs.
    pub is_service: bool,
}

/// The contents of both files.
#[derive(Clone, Default, PartialEq)]
pub struct LimitsFile {
    pub own: LimitsText,
    pub site: StoredSite,
}

impl LimitsFile {
    /// Reads the files. `limits.toml` may be in UTF-8 or UTF-16, with any line endings that an editor has saved.
    pub fn read(folder: &DataFolder) -> Result<Self> {
        let path = folder.join(LIMITS);
        let mut bytes = Vec::new();
        let own = match File::open(&path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        {
            Err(error) if error.kind() == ErrorKind::NotFound => LimitsText::default(),
            Err(error) => {
                return Err(error).with_context(|| format!("cannot read {}", path.display()));
            }
            Ok(_) => LimitsText(decode_text(&bytes)),
        };
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is over 64 KiB", path.display());
        Ok(Self { own, site: folder.read(SITE_LIMITS)?.unwrap_or_default() })
    }

    /// Applies these changes and saves the file. If any is invalid, nothing is saved.
    pub fn change(folder: &DataFolder, changes: &[Change]) -> Result<Self> {
        let file = Self::read(folder)?;
        if !file.own.is_toml() {
            // Fail through `limits`, whose error names the line.
            file.limits(folder)?;
        }
        let file = file.with(changes)?;
        if changes.iter().any(|(key, _)| key == "ca_file") {
            file.limits(folder)?.route().check()?;
        }
        file.write(folder).map(|()| file)
    }

    /// Applies changes that the PC's user has chosen, without saving.
    pub fn with(mut self, changes: &[Change]) -> Result<Self> {
        for (key, typed) in changes {
            self.choose(key, typed).map_err(|error| UsageError(format!("{error:#}")))?;
        }
        Ok(self)
    }

    fn choose(&mut self, key: &str, typed: &str) -> Result<()> {
        let default = self.defaults()?.typed(key);
        if let Some(default) = default.as_ref().filter(|_| typed.trim() == DEFAULT) {
            self.own.set(key, default)?;
            return self.own.set_kept(key, false);
        }
        self.own.set(key, typed)?;
        // Otherwise a choice that happens to be the default would count as none.
        let looks_unchosen = self.own.typed(key) == default || key == "when";
        if looks_unchosen && SiteLimits::check(key, typed).is_ok() {
            self.own.set_kept(key, true)?;
        }
        Ok(())
    }

    /// The limits of a PC on which nobody has chosen any.
    fn defaults(&self) -> Result<LimitsText> {
        let when = self.site.is_service.then(|| ("when".into(), "logged-out".into()));
        LimitsText::default().with(when.as_slice())
    }

    fn site_limits(&self) -> SiteLimits {
        SiteLimits::new(self.site.limits.clone())
    }

    /// Says what the site sets, if it sets anything.
    pub fn site_note(&self) -> Option<String> {
        let limits = plain_text(&self.site_limits().describe().join(", "), MAX_BYTES as usize);
        (!limits.is_empty())
            .then(|| format!("the grid's admin has set {limits}; you can set stricter limits"))
    }

    /// Saves `limits.toml`, unless it is invalid.
    pub fn write(&self, folder: &DataFolder) -> Result<()> {
        self.limits(folder)?;
        ensure!(self.own.0.len() as u64 <= MAX_BYTES, "the limits would be over 64 KiB");
        folder.write(LIMITS, self.own.0.as_bytes())
    }

    /// The limits in force. An error names the file and the line.
    pub fn limits(&self, folder: &DataFolder) -> Result<Limits> {
        let mut limits = self
            .own
            .parse()
            .map_err(|error| anyhow!("{}, {error}", folder.join(LIMITS).display()))?;
        if !self.site.limits.is_empty() {
            limits = self.site_limits().apply(&self.own, &self.defaults()?)?;
        }
        limits.ca_file = limits.ca_file.map(|file| folder.join(file));
        Ok(limits)
    }

    /// The limits as the PC's user is shown them: the PC's own, and the site's for those that are left to it.
    pub fn shown(&self) -> Result<LimitsText> {
        self.site_limits().fill_in(&self.own, &self.defaults()?)
    }

    /// The keys of the site's limits for which the PC has values of its own.
    pub fn contested(&self) -> Result<Vec<String>> {
        self.site_limits().contested(&self.own, &self.defaults()?)
    }
}
