//! The client with which commands call a running agent's control server.

use std::time::Duration;

use anyhow::{Result, bail};
use idlegrid_client::http::{self, Endpoint, Route};
use reqwest::{Method, RequestBuilder};
use tokio::time::{Instant, sleep};

use super::Status;
use super::server::{Address, PauseRequest};
use crate::folder::{CONTROL, DataFolder, PAGE_REDIRECT};
use idlegrid_limits::Span;

const REPLY_TIME: Duration = Duration::from_secs(10);
/// How long an agent may take to start listening, and to exit once it is told to stop.
const STARTING_TIME: Duration = Duration::from_secs(5);
const STOPPING_TIME: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);

/// A connection to a running agent.
pub struct ControlClient {
    /// The agent's status when it was found.
    pub status: Status,
    /// The address of its page, with the token.
    pub page: String,
    endpoint: Endpoint,
}

impl ControlClient {
    /// `None` if no agent is running in this folder.
    pub async fn find(folder: &DataFolder) -> Result<Option<Self>> {
        let began = Instant::now();
        while folder.is_locked()? {
            match Self::reach(folder).await {
                Ok(client) => return Ok(Some(client)),
                Err(error) if began.elapsed() > STARTING_TIME => {
                    bail!(
                        "an agent is running in {}, but cannot be reached: {error:#}",
                        folder.path().display()
                    )
                }
                Err(_) => sleep(POLL).await,
            }
        }
        Ok(None)
    }

    async fn reach(folder: &DataFolder) -> Result<Self> {
        let Some(Address { port, token }) = folder.read(CONTROL)? else {
            bail!("it has not written {CONTROL}; is the disk full?")
        };
        let server = format!("http://127.0.0.1:{port}");
        let endpoint = Endpoint::new(&server.parse()?, &token, &Route::default())?;
        let status =
            http::call(endpoint.request(Method::GET, "status").timeout(REPLY_TIME)).await?;
        Ok(Self { status, page: format!("{server}/#{token}"), endpoint })
    }

    fn post(&self, action: &str) -> RequestBuilder {
        self.endpoint.request(Method::POST, action).timeout(REPLY_TIME)
    }

    pub async fn pause(&self, length: Option<Span>) -> Result<Status> {
        let request = PauseRequest { length: length.map(Span::exactly) };
        Ok(http::call(self.post("pause").json(&request)).await?)
    }

    pub async fn resume(&self) -> Result<Status> {
        Ok(http::call(self.post("resume")).await?)
    }

    /// Agrees to the release that the agent asks about.
    pub async fn accept_update(&self) -> Result<Status> {
        Ok(http::call(self.post("update")).await?)
    }

    /// Starts a browser with the agent's page.
    pub fn open_page(&self, folder: &DataFolder) -> Result<()> {
        // Other users can read a browser's command line, so pass it a private file that redirects
        // to the address with the token.
        let opener = format!(
            "<!doctype html><meta http-equiv=refresh content=\"0; url={}\"><title>idlegrid</title>",
            self.page
        );
        folder.write(PAGE_REDIRECT, opener.as_bytes())?;
        Ok(open::that_detached(folder.join(PAGE_REDIRECT))?)
    }

    /// Stops the agent in a folder, and returns whether there was one.
    pub async fn stop(folder: &DataFolder) -> Result<bool> {
        let Some(client) = Self::find(folder).await? else { return Ok(false) };
        // The agent may exit before it has answered.
        http::send(client.post("stop")).await.ok();
        let began = Instant::now();
        while folder.is_locked()? {
            anyhow::ensure!(began.elapsed() < STOPPING_TIME, "the agent does not stop");
            sleep(POLL).await;
        }
        Ok(true)
    }
}
