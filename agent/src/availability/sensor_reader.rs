//! Reads a sense without depending on its answering.

use std::time::Duration;

use idlegrid_system::Sense;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

pub struct Probe<T> {
    pub name: &'static str,
    patience: Duration,
    /// It is in one of these two. One that hangs so holds one thread, however often it is asked.
    ready: Option<Sense<T>>,
    reading: Option<JoinHandle<(Sense<T>, anyhow::Result<T>)>>,
}

impl<T: Send + 'static> Probe<T> {
    pub fn new(sense: Sense<T>, patience: Duration) -> Self {
        Self { name: sense.name, patience, ready: Some(sense), reading: None }
    }

    /// An error names the sense.
    pub async fn read(&mut self) -> Result<T, String> {
        // What a late reading says is out of date.
        if let Some(late) = self.reading.take_if(|reading| reading.is_finished()) {
            self.ready = late.await.ok().map(|(sense, _)| sense);
        }
        let silence = || format!("{} does not answer", self.name);
        let mut sense = self.ready.take().ok_or_else(silence)?;
        let reading = self.reading.insert(spawn_blocking(|| {
            let reading = sense.read();
            (sense, reading)
        }));
        let ended = timeout(self.patience, reading).await.map_err(|_| silence())?;
        self.reading = None;
        let (sense, reading) = ended.map_err(|_| silence())?;
        self.ready = Some(sense);
        reading.map_err(|error| format!("{}: {error}", self.name))
    }
}
