//! `idlegrid open`.

use std::io::IsTerminal;

use anyhow::Result;
use clap::Args;
use idlegrid_api::SignInLink;
use idlegrid_client::rest::Method;
use idlegrid_common::protocol::plain_text;
use idlegrid_console::{Outcome, note};
use idlegrid_runner::flags::RemoteFlags;
use serde_json::json;

#[derive(Args)]
pub struct Open {
    /// Only print the link, which works once within an hour
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl Open {
    pub async fn run(self) -> Result<Outcome> {
        let client = self.remote.require_client()?;
        let SignInLink { path } = client.send(Method::POST, "session/links", &()).await?;
        // The reply is used only as a path, so it cannot send the browser to another server.
        let link = format!("{}/{}", client.url, plain_text(path.trim_start_matches('/'), 200));
        if !self.print && std::io::stdout().is_terminal() && open::that_detached(&link).is_err() {
            note("No browser could be started. This link works once, within an hour:");
        }
        Ok(Outcome { json: json!({"link": link}), text: link })
    }
}
