//! Accounts on a [`Grid`], and API calls made as those accounts.

use idlegrid_api::{Contribution, HostStatus, Page};
use idlegrid_common::{HostId, Invitation, JobId, JoinLink};
use reqwest::blocking::multipart::Form;
use reqwest::blocking::{RequestBuilder, Response};
use serde_json::{Value, json};

use super::fixture;
use super::grid::Grid;

pub const PASSWORD: &str = "correct horse é";

/// The holder of a token.
#[derive(Clone)]
pub struct Person(pub String);

impl Person {
    /// `call` is a method, a space, and a path under `/api/v1/`.
    pub fn request(&self, grid: &Grid, call: &str) -> RequestBuilder {
        let (method, path) = call.split_once(' ').unwrap();
        grid.request(method.parse().unwrap(), &format!("/api/v1/{path}")).bearer_auth(&self.0)
    }

    pub fn send(&self, grid: &Grid, call: &str, body: Value) -> Response {
        let request = self.request(grid, call);
        if body.is_null() { request } else { request.json(&body) }.send().unwrap()
    }

    /// Makes a call that must succeed, and returns its JSON.
    #[track_caller]
    pub fn ask(&self, grid: &Grid, call: &str, body: Value) -> Value {
        let response = self.send(grid, call, body);
        assert!(response.status().is_success(), "{call}: {}", response.text().unwrap());
        response.json().unwrap_or_default()
    }

    #[track_caller]
    pub fn get(&self, grid: &Grid, path: &str) -> Value {
        self.ask(grid, &format!("GET {path}"), Value::Null)
    }

    /// Makes a token, a link or an invitation, and returns it as text.
    #[track_caller]
    pub fn make(&self, grid: &Grid, list: &str, body: Value) -> String {
        self.ask(grid, &format!("POST {list}"), body)["secret"].as_str().unwrap().to_owned()
    }

    pub fn submit(&self, grid: &Grid, spec: &Value) -> Response {
        let form = Form::new()
            .file("file", fixture("scenes/box.glb"))
            .unwrap()
            .text("spec", spec.to_string());
        self.request(grid, "POST jobs").multipart(form).send().unwrap()
    }
}

impl Grid {
    pub fn admin(&self) -> Person {
        Person(self.token.clone())
    }

    pub fn nobody(&self) -> Person {
        Person(String::new())
    }

    /// Creates an account through an invitation.
    pub fn person(&self, name: &str, role: &str) -> Person {
        let link = self.admin().make(self, "invitations", json!({"name": name, "role": role}));
        let invitation = link.parse::<Invitation>().unwrap().token;
        let form = json!({"name": name, "password": PASSWORD, "invitation": invitation});
        Person(self.nobody().make(self, "accounts", form))
    }

    /// Changes an account, as the admin.
    pub fn change_account(&self, person: &Person, change: Value) {
        let id = &person.get(self, "account")["id"];
        self.admin().ask(self, &format!("PATCH accounts/{id}"), change);
    }

    /// Allows volunteers' hosts to run the jobs that are submitted from now on.
    pub fn open_to_volunteers(&self) {
        self.admin().ask(self, "PATCH settings", json!({"hosts": "any"}));
    }

    /// Creates a join link for the named volunteer, and calls [`Self::open_to_volunteers`].
    pub fn link_for(&self, volunteer: &str) -> JoinLink {
        self.open_to_volunteers();
        self.admin()
            .make(self, "links", json!({"name": "PCs", "volunteer": volunteer}))
            .parse()
            .unwrap()
    }

    pub fn hosts(&self) -> Vec<HostStatus> {
        self.get("hosts").json::<Page<_>>().unwrap().items
    }

    pub fn host(&self, id: u64) -> HostStatus {
        self.hosts().into_iter().find(|host| host.id == HostId(id)).unwrap()
    }

    pub fn contributions(&self, job: JobId) -> Vec<Contribution> {
        self.get(&format!("jobs/{job}/hosts")).json::<Page<_>>().unwrap().items
    }
}
