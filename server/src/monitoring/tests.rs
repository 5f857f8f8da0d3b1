use std::sync::Arc;

use idlegrid_api::HostState;
use idlegrid_common::protocol::Rest;

use super::*;
use crate::dispatch::PowerCaps;
use crate::telemetry::Recorder;
use crate::testing::Fixture;

async fn fleet_view(Fixture { store, dispatcher, .. }: &Fixture) -> FleetView {
    FleetView {
        store: store.clone(),
        dispatcher: dispatcher.clone(),
        power_caps: PowerCaps::load(store.clone(), dispatcher.clone()).await.unwrap(),
        recorder: Arc::new(Recorder::new(store.clone(), dispatcher.clone())),
    }
}

#[tokio::test]
async fn a_hosts_status_follows_its_calls_and_says_when_its_agent_is_too_old() {
    let fixture = Fixture::new().await;
    let view = fleet_view(&fixture).await;
    let host = fixture.host("pc").await;
    let status = async || view.hosts(&[host.id]).await.unwrap().remove(0);
    assert_eq!(status().await.state, HostState::Offline);

    fixture.dispatcher.on_rest(&host, Rest::Battery);
    assert_eq!(status().await.state, HostState::Resting);

    fixture.dispatcher.on_wrong_version(&host, 1);
    let refused = status().await;
    assert_eq!(refused.state, HostState::Waiting);
    assert_eq!(refused.reason.unwrap().advice.unwrap(), "upgrade the agent");

    let (job, work) = fixture.open_job().await;
    fixture.lease(&host, &work).await;
    let working = status().await;
    assert_eq!((working.state, working.why), (HostState::Working, None));
    assert_eq!(working.devices[0].job, Some(job));
}

#[tokio::test]
async fn the_recorder_stores_the_devices_that_have_called() {
    let fixture = Fixture::new().await;
    let view = fleet_view(&fixture).await;
    let host = fixture.host("pc").await;
    let (_, work) = fixture.open_job().await;
    fixture.lease(&host, &work).await;
    let stored_devices = async || fixture.store.hosts(&[host.id]).await.unwrap()[0].0.devices.len();
    assert_eq!(stored_devices().await, 0);
    view.recorder.flush().await;
    assert_eq!(stored_devices().await, 1);
}
