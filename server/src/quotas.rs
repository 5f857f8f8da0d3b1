//! Checks what an account asks for against its quotas. Quotas do not bind an admin.

use anyhow::Result;
use idlegrid_api::Amounts;
use idlegrid_common::words::count;
use idlegrid_common::{ByteSize, Digest};

use crate::api_error::ApiError;
use crate::store::{Person, Store};

/// An account's quotas, and how much of them it had used when this was made.
pub struct Quota<'a> {
    store: &'a Store,
    person: &'a Person,
    /// `None` for an admin.
    usage: Option<Amounts>,
}

impl<'a> Quota<'a> {
    pub async fn of(store: &'a Store, person: &'a Person) -> Result<Self> {
        let usage = match person.scope() {
            Some(id) => Some(store.account(id).await?.usage),
            None => None,
        };
        Ok(Self { store, person, usage })
    }

    /// Refuses unless the account may have another unfinished job.
    pub fn check_job(&self) -> Result<(), ApiError> {
        let quota = self.person.quotas.jobs;
        self.refuse_if(
            |usage| usage.jobs >= quota,
            format!("{}; wait for one, or cancel it", count(quota, "unfinished job")),
        )
    }

    /// Refuses unless the account may have another job, with these files and this much of results.
    pub async fn check_job_and_files(
        &self,
        files: &[(Digest, u64)],
        result_bytes: u64,
    ) -> Result<(), ApiError> {
        self.check_job()?;
        self.check_files(files, result_bytes).await
    }

    /// Refuses unless the account may have another host.
    pub fn check_host(&self) -> Result<(), ApiError> {
        let quota = self.person.quotas.hosts;
        self.refuse_if(
            |usage| usage.hosts >= quota,
            format!("{}; remove one", count(quota, "host")),
        )
    }

    /// How many more bytes the account may store.
    pub fn storage_left(&self) -> u64 {
        self.usage
            .map_or(u64::MAX, |usage| self.person.quotas.storage.saturating_sub(usage.storage))
    }

    /// Refuses unless the account can store these files, and `more` bytes besides. A file that it has already
    /// costs nothing.
    pub async fn check_files(&self, files: &[(Digest, u64)], more: u64) -> Result<(), ApiError> {
        let mut needed = more;
        for &(digest, size) in files.iter().filter(|_| self.usage.is_some()) {
            let counted = self.store.account_file(self.person.id, digest).await?;
            needed += size.saturating_sub(counted.map_or(0, |file| file.bytes));
        }
        if needed > self.storage_left() { Err(self.storage_exceeded()) } else { Ok(()) }
    }

    pub fn storage_exceeded(&self) -> ApiError {
        let quota = ByteSize(self.person.quotas.storage);
        let left = ByteSize(self.storage_left());
        self.exceeded(format!(
            "{quota} of files and results, and the {left} that are left are too few; delete old jobs"
        ))
    }

    fn refuse_if(
        &self,
        is_full: impl FnOnce(Amounts) -> bool,
        what: String,
    ) -> Result<(), ApiError> {
        if self.usage.is_some_and(is_full) { Err(self.exceeded(what)) } else { Ok(()) }
    }

    fn exceeded(&self, what: String) -> ApiError {
        ApiError::Forbidden(format!(
            "{} has a quota of {what}, or ask an admin to raise the quota",
            self.person.name
        ))
    }
}
