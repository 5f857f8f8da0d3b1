//! Chromium, driven over WebDriver.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use reqwest::blocking::Client;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::{Process, isolate};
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
    profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        let driver = Process::start(
            isolate(&mut command).arg("--port=0").env("TMPDIR", profile.path()).process_group(0),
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
        let mut browser = Self { session, http, driver, profile };
        let options =
            json!({"args": flags, "prefs": {"download.default_directory": browser.profile.path()}});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}, "timeouts": {"script": 120_000}});
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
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
    pub fn wait_until(&self, expression: &str) {
        until(expression, || {
            (self.evaluate(&format!("Boolean({expression})")) == true).then_some(())
        });
    }

    /// Waits for the element, which is given in CSS, or in XPath if that starts with a slash.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let using = if selector.starts_with('/') { "xpath" } else { "css selector" };
        let element = until(&format!("the page has {selector}"), || {
            let found = self.post("/elements", json!({"using": using, "value": selector}));
            Some(found[0].as_object()?.values().next()?.as_str()?.to_owned())
        });
        self.post(&format!("/element/{element}/{action}"), body);
    }

    /// Presses the button or link that has this text or label; in the dialog, if one is open.
    #[track_caller]
    pub fn press(&self, text: &str) {
        let is_in_reach = "ancestor::dialog or not(//dialog)";
        self.click(&format!("//*[self::button or self::a or self::summary][{is_in_reach}][.='{text}' or @aria-label='{text}']"));
    }

    /// Types into whatever has the focus.
    pub fn type_keys(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes.collect::<Vec<_>>()}]}));
    }

    pub fn choose_files(&self, paths: &[PathBuf]) {
        let paths: Vec<_> =
            paths.iter().map(|path| path.canonicalize().unwrap().display().to_string()).collect();
        self.act("input[name=files]", "value", json!({"text": paths.join("\n")}));
    }

    pub fn downloaded(&self, name: &str) -> Vec<u8> {
        until("the download ends", || {
            std::fs::read(self.profile.path().join(name)).ok().filter(|file| !file.is_empty())
        })
    }

    /// Sends a Chrome DevTools Protocol command.
    pub fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": params}))
    }

    /// The console's warnings and errors since the last call.
    pub fn console_errors(&self) -> Vec<String> {
        let log = self.post("/se/log", json!({"type": "browser"}));
        let errors = log
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["level"] == "SEVERE" || entry["level"] == "WARNING");
        errors.map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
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
