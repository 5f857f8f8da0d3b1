//! What the API gives scripts, beyond submitting a job and fetching its result.

mod deleting;
mod description;
mod fleet;
mod lists;
mod progress;
mod submitting;
