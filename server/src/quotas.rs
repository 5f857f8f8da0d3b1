//! What an account still has room for. Quotas do not bind an admin.

use anyhow::Result;
use idlegrid_api::Amounts;
use idlegrid_common::{ByteSize, Digest};

use crate::api_error::ApiError;
use crate::store::{Person, Store};

pub struct Room<'a> {
    store: &'a Store,
    person: &'a Person,
    /// `None` for an admin.
    usage: Option<Amounts>,
}

impl<'a> Room<'a> {
    pub async fn of(store: &'a Store, person: &'a Person) -> Result<Self> {
        let usage = match person.scope() {
            Some(id) => Some(store.account(id).await?.usage),
            None => None,
        };
        Ok(Self { store, person, usage })
    }

    pub fn for_job(&self) -> Result<(), ApiError> {
        let quota = self.person.quotas.jobs;
        self.refuse_if(
            |usage| usage.jobs >= quota,
            format!("{quota} unfinished jobs; wait for one, or cancel it"),
        )
    }

    pub async fn for_whole_job(
        &self,
        files: &[(Digest, u64)],
        result_bytes: u64,
    ) -> Result<(), ApiError> {
        self.for_job()?;
        self.for_files(files, result_bytes).await
    }

    pub fn for_host(&self) -> Result<(), ApiError> {
        let quota = self.person.quotas.hosts;
        self.refuse_if(|usage| usage.hosts >= quota, format!("{quota} hosts; remove one"))
    }

    /// How many more bytes it may store.
    pub fn storage(&self) -> u64 {
        self.usage
            .map_or(u64::MAX, |usage| self.person.quotas.storage.saturating_sub(usage.storage))
    }

    /// For files of these sizes, which cost nothing if the account has them, and `more` bytes.
    pub async fn for_files(&self, files: &[(Digest, u64)], more: u64) -> Result<(), ApiError> {
        let mut needed = more;
        for &(digest, size) in files.iter().filter(|_| self.usage.is_some()) {
            let counted = self.store.account_file(self.person.id, digest).await?;
            needed += size.saturating_sub(counted.map_or(0, |file| file.bytes));
        }
        if needed > self.storage() { Err(self.lack_of_storage()) } else { Ok(()) }
    }

    pub fn lack_of_storage(&self) -> ApiError {
        let quota = ByteSize(self.person.quotas.storage);
        let left = ByteSize(self.storage());
        self.api_error(format!(
            "{quota} of files and results, and the {left} that are left are too few; delete old jobs"
        ))
    }

    fn refuse_if(
        &self,
        is_full: impl FnOnce(Amounts) -> bool,
        what: String,
    ) -> Result<(), ApiError> {
        if self.usage.is_some_and(is_full) { Err(self.api_error(what)) } else { Ok(()) }
    }

    fn api_error(&self, what: String) -> ApiError {
        ApiError::Forbidden(format!(
            "{} has a quota of {what}, or ask an admin to raise the quota",
            self.person.name
        ))
    }
}
