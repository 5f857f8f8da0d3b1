//! Remembers the size of a large fleet, so that the server paces its calls rightly from the moment of a restart.

use std::sync::Arc;

use anyhow::Result;

use super::Dispatcher;
use crate::store::Store;

const SETTING: &str = "fleet_size";
/// The size is rounded down to a multiple of this, so that it seldom changes, and a small grid never stores it.
const STEP: u64 = 5000;

/// Tells the scheduler the stored size. Returns the task that keeps that size up to date.
pub async fn restore_fleet_size(
    store: Arc<Store>,
    dispatcher: Arc<Dispatcher>,
) -> Result<impl Future<Output = ()>> {
    let mut stored: u64 = store.setting(SETTING).await?;
    dispatcher.expect_devices(stored);
    Ok(async move {
        loop {
            tokio::time::sleep(dispatcher.timing().heartbeat).await;
            let size = dispatcher.state().scheduler.fleet_size() / STEP * STEP;
            // A write that fails is tried again next time.
            if size != stored && store.set_setting(SETTING, &size).await.is_ok() {
                stored = size;
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::testing::Fixture;

    #[tokio::test]
    async fn the_size_of_a_large_fleet_outlasts_a_restart() {
        let Fixture { store, dispatcher, .. } = &Fixture::new().await;
        tokio::spawn(restore_fleet_size(store.clone(), dispatcher.clone()).await.unwrap());
        dispatcher.expect_devices(42_000);
        let is_stored = async {
            while store.value(SETTING).await.unwrap().is_none() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), is_stored).await.unwrap();
        let Fixture { dispatcher: restarted, .. } = &Fixture::new().await;
        drop(restore_fleet_size(store.clone(), restarted.clone()).await.unwrap());
        assert_eq!(restarted.state().scheduler.fleet_size(), 40_000);
    }
}
