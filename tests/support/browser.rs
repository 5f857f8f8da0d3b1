//! Chromium, driven over WebDriver.

use std::os::unix::process::CommandExt;
use std::process::Command;

use reqwest::blocking::Client;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::{Process, apart};
use super::until;

const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    session: String,
    http: Client,
    driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        let driver = Process::start(
            apart(&mut command).arg("--port=0").env("TMPDIR", profile.path()).process_group(0),
        );
        let port = until("the browser's driver is up", || {
            Some(
                driver
                    .stdout()
                    .split_once("successfully on port ")?
                    .1
                    .split_once('.')?
                    .0
                    .to_owned(),
            )
        });
        // Chromium's own sandbox does not work for root.
        let flags: Vec<_> =
            FLAGS.into_iter().chain(geteuid().is_root().then_some("--no-sandbox")).collect();
        let (session, http) = (
            format!("http://127.0.0.1:{port}/session"),
            Client::builder().no_proxy().timeout(None).build().unwrap(),
        );
        let mut browser = Self { session, http, driver, _profile: profile };
        let started = browser.post(
            "",
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}),
        );
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let mut reply: Value = self
            .http
            .post(format!("{}{path}", self.session))
            .json(&body)
            .send()
            .unwrap()
            .json()
            .unwrap();
        assert!(reply["value"]["error"].is_null(), "{path} {body}: {reply}");
        reply["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        let is_shown = || {
            self.evaluate("document.body?.innerText")
                .as_str()
                .is_some_and(|shown| shown.contains(text))
        };
        until(&format!("the page says {text:?}"), || is_shown().then_some(()));
    }

    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{element}/{action}"), body);
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({"text": text}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.http.delete(&self.session).send().ok();
        kill_process_group(Pid::from_raw(self.driver.id() as i32).unwrap(), Signal::KILL).ok();
    }
}
