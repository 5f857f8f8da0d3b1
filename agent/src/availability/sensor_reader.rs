//! Reads a sensor on a blocking thread, with a time limit, since it may never answer.

use std::time::Duration;

use idlegrid_system::Sensor;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

pub struct SensorReader<T> {
    pub name: &'static str,
    time_limit: Duration,
    /// The sensor is either in `ready`, or in the thread of `reading`. So a hung sensor blocks one
    /// thread, however often it is polled.
    ready: Option<Sensor<T>>,
    reading: Option<JoinHandle<(Sensor<T>, anyhow::Result<T>)>>,
}

impl<T: Send + 'static> SensorReader<T> {
    pub fn new(sensor: Sensor<T>, time_limit: Duration) -> Self {
        Self { name: sensor.name, time_limit, ready: Some(sensor), reading: None }
    }

    /// Takes a reading. An error includes the sensor's name.
    pub async fn read(&mut self) -> Result<T, String> {
        // Take the sensor back from a reading that timed out, and discard its stale value.
        if let Some(late) = self.reading.take_if(|reading| reading.is_finished()) {
            self.ready = late.await.ok().map(|(sensor, _)| sensor);
        }
        let silence = || format!("{} does not answer", self.name);
        let mut sensor = self.ready.take().ok_or_else(silence)?;
        let reading = self.reading.insert(spawn_blocking(|| {
            let reading = sensor.read();
            (sensor, reading)
        }));
        let ended = timeout(self.time_limit, reading).await.map_err(|_| silence())?;
        self.reading = None;
        let (sensor, reading) = ended.map_err(|_| silence())?;
        self.ready = Some(sensor);
        reading.map_err(|error| format!("{}: {error}", self.name))
    }
}
