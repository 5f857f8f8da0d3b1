//! The REST API and the pages. The routes and their OpenAPI description come from one list, in [`app`].
//!
//! Handlers are grouped by topic. `auth` finds out who calls, `wire` reads and writes bodies, and `forwarding`
//! sends a follower's calls to the leader.

mod accounts;
mod admin;
mod agents;
mod auth;
mod fleet;
mod forwarding;
mod jobs;
mod observe;
mod openapi;
mod pages;
mod tasks;
mod wire;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Router, middleware};
use bytes::Bytes;
use idlegrid_api::Role;
use idlegrid_common::{Digest, JoinLink};
use tokio::sync::{Mutex, MutexGuard};
use utoipa::OpenApi;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use self::accounts::recent_secrets::RecentSecrets;
use self::accounts::{secrets, session};
use self::auth::authenticator::Authenticator;
use self::auth::passwords::Passwords;
use self::auth::sign_in_codes::SignInCodes;
use self::fleet::{hosts, install, lending, management, power, releases};
pub use self::forwarding::gateway::{ClusterRole, Gateway, Leader};
use self::forwarding::peers;
pub use self::forwarding::peers::Peers;
use self::jobs::{files, inputs, progress, results, submit};
use crate::builds::Builds;
use crate::grid::Grid;
use crate::store::Person;

/// The settings that come from the command line and the data folder, and are fixed while the server runs.
#[derive(Clone)]
pub struct Settings {
    pub admin_token: String,
    pub join_link: JoinLink,
    pub open_signup: Option<Role>,
    pub is_proxied: bool,
    pub takes_sleep_jobs: bool,
    pub builds: Arc<Builds>,
    pub codes: Arc<SignInCodes>,
}

/// The state that every handler shares.
pub struct App {
    grid: Arc<Grid>,
    settings: Settings,
    authenticator: Authenticator,
    passwords: Passwords,
    recent_secrets: RecentSecrets,
    quota_lock: Mutex<()>,
    /// Held while an admin's change is compared with the present values and stored.
    edit_lock: Mutex<()>,
    description: Bytes,
}

impl App {
    fn admin_token_hash(&self) -> Digest {
        Digest::of(self.settings.admin_token.as_bytes())
    }

    /// To be held from checking a quota until the new use is stored. An admin has no quotas, and needs no lock.
    async fn lock_quotas(&self, person: &Person) -> Option<MutexGuard<'_, ()>> {
        person.scope()?;
        Some(self.quota_lock.lock().await)
    }
}

type AppState = State<Arc<App>>;

/// The leader's router. `peers` is given if followers may forward calls to it.
pub async fn app(
    grid: Arc<Grid>,
    settings: Settings,
    peers: Option<Peers>,
) -> anyhow::Result<Router> {
    let (router, description) = OpenApiRouter::with_openapi(openapi::Head::openapi())
        .routes(routes!(get_health))
        .routes(routes!(get_description))
        .routes(routes!(submit::submit_job, jobs::list_jobs).layer(DefaultBodyLimit::disable()))
        .routes(routes!(jobs::get_job, jobs::change_job, jobs::delete_job))
        .routes(routes!(submit::rerun_job))
        .routes(routes!(inputs::list_inputs))
        .routes(routes!(inputs::download_inputs))
        .routes(routes!(submit::get_sample))
        .routes(routes!(jobs::options::list_platforms))
        .routes(routes!(jobs::options::get_notifications))
        .routes(routes!(progress::follow_job))
        .routes(routes!(progress::get_preview))
        .routes(routes!(progress::get_timeline))
        .routes(routes!(progress::get_costs))
        .routes(routes!(jobs::pause_job))
        .routes(routes!(jobs::resume_job))
        .routes(routes!(jobs::accept_job))
        .routes(routes!(jobs::cancel_job))
        .routes(routes!(results::get_result))
        .routes(routes!(results::make_partial_result))
        .routes(routes!(results::list_frames))
        .routes(routes!(jobs::list_attempts))
        .routes(routes!(jobs::list_contributions))
        .routes(
            routes!(tasks::results::list_tasks, tasks::changes::add_tasks)
                .layer(DefaultBodyLimit::disable()),
        )
        .routes(routes!(tasks::results::get_task))
        .routes(routes!(tasks::results::get_output))
        .routes(routes!(tasks::results::follow_results))
        .routes(routes!(tasks::changes::close_job))
        .routes(routes!(tasks::changes::retry_job))
        .routes(routes!(files::find_stored_files))
        .routes(routes!(files::list_files))
        .routes(routes!(files::get_file, files::put_file, files::delete_file))
        .routes(routes!(accounts::sign_in))
        .routes(routes!(session::get_session, session::start_session, session::end_session))
        .routes(routes!(session::create_sign_in_link))
        .routes(routes!(accounts::sign_up, accounts::list_accounts))
        .routes(routes!(accounts::check_invitation))
        .routes(routes!(accounts::change_account))
        .routes(routes!(accounts::get_own_account))
        .routes(routes!(accounts::change_password))
        .routes(routes!(secrets::create_token, secrets::list_tokens))
        .routes(routes!(secrets::revoke_token))
        .routes(routes!(secrets::create_link, secrets::list_links))
        .routes(routes!(secrets::revoke_link))
        .routes(routes!(secrets::create_invitation, secrets::list_invitations))
        .routes(routes!(secrets::revoke_invitation))
        .routes(routes!(hosts::list_hosts))
        .routes(routes!(hosts::get_host, hosts::change_host, hosts::remove_host))
        .routes(routes!(hosts::get_fleet))
        .routes(routes!(fleet::blenders::list_blenders, fleet::blenders::add_blender))
        .routes(routes!(fleet::blenders::remove_blender))
        .routes(routes!(power::get_power))
        .routes(routes!(
            power::get_power_settings,
            power::put_power_settings,
            power::change_power_settings
        ))
        .routes(routes!(lending::get_grid))
        .routes(routes!(install::get_build))
        .routes(routes!(install::get_install_script))
        .routes(routes!(lending::create_volunteer))
        .routes(routes!(lending::get_lending, lending::change_lending))
        .routes(routes!(lending::list_lent_hosts))
        .routes(routes!(admin::get_settings, admin::put_settings, admin::change_settings))
        .routes(routes!(admin::get_storage))
        .routes(routes!(admin::get_metrics))
        .routes(routes!(hosts::pardon_host))
        .routes(routes!(hosts::diagnose_host))
        .routes(routes!(management::get_limits, management::change_limits))
        .routes(routes!(management::list_alerts))
        .routes(routes!(releases::list_releases, releases::publish_release))
        .routes(routes!(releases::withdraw_release))
        .routes(routes!(releases::resume_release))
        .routes(routes!(releases::set_update_key))
        .routes(routes!(agents::join_grid))
        .routes(routes!(management::check_in))
        .routes(routes!(releases::get_update_key))
        .routes(routes!(releases::get_release_program))
        .routes(routes!(agents::split_host))
        .routes(routes!(agents::exchange_halos))
        .routes(routes!(hosts::get_own_host))
        .routes(routes!(hosts::leave_grid))
        .routes(routes!(agents::sync_device))
        .routes(routes!(agents::note_rest))
        .routes(routes!(agents::get_input))
        .routes(routes!(tasks::agents::is_task_wanted))
        .routes(routes!(tasks::agents::start_task))
        .routes(routes!(tasks::agents::get_task_input))
        .routes(routes!(tasks::agents::get_task_upload, tasks::agents::put_task_upload))
        .split_for_parts();
    let description = openapi::finish(description).into();

    let app = Arc::new(App {
        grid,
        authenticator: Authenticator::new(&settings),
        settings,
        passwords: Passwords::default(),
        recent_secrets: RecentSecrets::default(),
        quota_lock: Mutex::default(),
        edit_lock: Mutex::default(),
        description,
    });
    app.grid.store.end_sessions_of_other_admin_tokens(app.admin_token_hash()).await?;
    app.authenticator.callers.preload_hosts(&app.grid.store).await?;
    let router = router
        .merge(pages::routes())
        .layer(middleware::from_fn_with_state(Arc::clone(&app), observe::observe))
        .with_state(app);
    Ok(match peers {
        Some(peers) => router.layer(middleware::from_fn_with_state(peers, peers::receive)),
        None => router,
    })
}

/// Whether the server is ready.
#[utoipa::path(get, path = "/healthz", tag = "server", security(),
    responses((status = OK, description = "The server is ready", body = String, content_type = "text/plain")))]
async fn get_health() -> &'static str {
    "ok\n"
}

/// This description of the API.
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "server", security(),
    responses((status = OK, description = "An OpenAPI 3.1 document", body = Object)))]
async fn get_description(State(app): AppState) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], app.description.clone())
}
