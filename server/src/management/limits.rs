//! The limits that the admin sets for trusted PCs.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use idlegrid_api::spec::SiteName;
use idlegrid_api::{FleetLimits, LimitsChange};
use idlegrid_limits::SiteLimits;
use tokio::sync::RwLock;

use crate::api_error::ApiError;
use crate::store::Store;

const SETTING: &str = "limits";
const MAX_SITES: usize = 1000;

/// A copy in memory of the stored limits.
pub struct LimitsCache {
    store: Arc<Store>,
    current: RwLock<FleetLimits>,
}

impl LimitsCache {
    pub async fn load(store: Arc<Store>) -> Result<Self> {
        Ok(Self { current: RwLock::new(store.setting(SETTING).await?), store })
    }

    pub async fn get(&self) -> FleetLimits {
        self.current.read().await.clone()
    }

    /// Those that a trusted PC in this site is sent.
    pub async fn of(&self, site: Option<&SiteName>) -> BTreeMap<String, String> {
        self.current.read().await.of(site)
    }

    /// Stores a change, unless any part of it is invalid.
    pub async fn change(
        &self,
        LimitsChange { site, limits }: LimitsChange,
    ) -> Result<FleetLimits, ApiError> {
        let mut current = self.current.write().await;
        let mut changed = current.clone();
        let own = match site {
            Some(site) => changed.sites.entry(site).or_default(),
            None => &mut changed.all,
        };
        for (key, typed) in limits {
            match typed {
                Some(typed) => {
                    SiteLimits::check(&key, &typed)
                        .map_err(|error| ApiError::Malformed(format!("{error:#}")))?;
                    own.insert(key, typed.trim().into())
                }
                None => own.remove(&key),
            };
        }
        changed.sites.retain(|_, limits| !limits.is_empty());
        if changed.sites.len() > MAX_SITES {
            return Err(ApiError::Malformed(format!(
                "site: at most {MAX_SITES} sites can have limits"
            )));
        }
        self.store.set_setting(SETTING, &changed).await?;
        *current = changed.clone();
        Ok(changed)
    }
}
