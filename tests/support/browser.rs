//! A browser, driven over WebDriver: Chromium, or Firefox if the variable `TEST_BROWSER` is `firefox`.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use reqwest::blocking::Client;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::port::Port;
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
    _port: Port,
}

pub fn is_firefox() -> bool {
    std::env::var("TEST_BROWSER").is_ok_and(|name| name == "firefox")
}

/// What to ask of the browser, which is to save its downloads in `folder`.
fn capabilities(folder: &Path) -> Value {
    let mut wanted = json!({"timeouts": {"script": 120_000}, "acceptInsecureCerts": true});
    if is_firefox() {
        let prefs = json!({"browser.download.folderList": 2, "browser.download.dir": folder,
            "browser.download.alwaysOpenPanel": false});
        wanted["moz:firefoxOptions"] = json!({"args": ["-headless"], "prefs": prefs});
    } else {
        // Chromium's own sandbox does not work for root.
        let flags: Vec<_> =
            FLAGS.into_iter().chain(geteuid().is_root().then_some("--no-sandbox")).collect();
        wanted["goog:chromeOptions"] =
            json!({"args": flags, "prefs": {"download.default_directory": folder}});
        wanted["goog:loggingPrefs"] = json!({"browser": "ALL"});
    }
    json!({"capabilities": {"alwaysMatch": wanted}})
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let port = Port::reserve();
        let address = port.address();
        let mut command = Command::new(if is_firefox() { "geckodriver" } else { "chromedriver" });
        isolate(&mut command).arg(format!("--port={}", address.rsplit_once(':').unwrap().1));
        if is_firefox() {
            command.arg("--websocket-port=0").env("HOME", profile.path());
        }
        let driver = Process::start(command.env("TMPDIR", profile.path()).process_group(0));
        let http = Client::builder().no_proxy().timeout(None).build().unwrap();
        until("the browser's driver is up", || {
            http.get(format!("http://{address}/status")).send().ok()
        });
        let session = format!("http://{address}/session");
        let mut browser = Self { session, http, driver, profile, _port: port };
        let started = browser.post("", capabilities(browser.profile.path()));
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

    pub fn reload(&self) {
        self.post("/refresh", json!({}));
    }

    pub fn back(&self) {
        self.post("/back", json!({}));
    }

    /// Does something in a new tab, closes that, and returns to this one.
    pub fn in_another_tab(&self, act: impl FnOnce()) {
        let window = format!("{}/window", self.session);
        let own: Value = self.http.get(&window).send().unwrap().json().unwrap();
        let new = self.post("/window/new", json!({"type": "tab"}));
        self.post("/window", json!({"handle": new["handle"]}));
        act();
        self.http.delete(&window).send().unwrap();
        self.post("/window", json!({"handle": own["value"]}));
    }

    pub fn text(&self) -> String {
        self.evaluate("document.body?.innerText ?? ''").as_str().unwrap().to_owned()
    }

    /// Waits until the field with this name has this value.
    #[track_caller]
    pub fn wait_for_value(&self, name: &str, value: &str) {
        self.wait_until(&format!("document.getElementsByName({name:?})[0]?.value === {value:?}"));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        until(&format!("the page says {text:?}"), || self.text().contains(text).then_some(()));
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

    /// Drops files on the page, as if from a folder. Each is a path and its contents.
    pub fn drop_files(&self, files: &[(&str, &str)]) {
        self.wait_until("document.querySelector('.drop')");
        self.evaluate(&format!(
            "((dataTransfer) => {{
                for (const [path, text] of {}) dataTransfer.items.add(new File([text], path));
                dispatchEvent(new DragEvent('drop', {{dataTransfer}}));
            }})(new DataTransfer())",
            json!(files)
        ));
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

    /// The console's warnings and errors since the last call. Firefox's driver does not give them.
    pub fn console_errors(&self) -> Vec<String> {
        if is_firefox() {
            return Vec::new();
        }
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
        if std::thread::panicking() {
            let script = json!({"script": "return location.hash + '\\n' + document.body.innerText", "args": []});
            let reply =
                self.http.post(format!("{}/execute/sync", self.session)).json(&script).send();
            eprintln!("The page shows: {}", reply.and_then(|it| it.text()).unwrap_or_default());
        }
        self.http.delete(&self.session).send().ok();
        kill_process_group(Pid::from_raw(self.driver.id() as i32).unwrap(), Signal::KILL).ok();
    }
}
