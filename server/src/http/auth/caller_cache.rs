//! A cache from a secret to its holder, so that a known caller costs no query.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use idlegrid_api::spec::SiteName;
use idlegrid_common::{AccountId, Digest, HostId};

use crate::store::{Host, Person, Purpose, ROOT, SecretOwner, Store};

/// The most hosts that are loaded in bulk.
const MAX_PRELOADED: u32 = 200_000;
/// If more callers than this are dropped at once, reloading hosts in bulk is quicker than a query for each.
const BULK_RELOAD_THRESHOLD: usize = 200;

/// Which kind of secret a call needs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Credential {
    Token,
    Link,
    HostSecret,
}

/// The holder of a secret.
#[derive(Clone)]
pub struct Caller {
    pub person: Person,
    pub host: Option<Host>,
    /// Whether it is a trusted link, or a trusted host.
    pub is_trusted: bool,
    /// Whether it is a public link. Its holder is then anybody, and not `person`.
    pub is_public: bool,
    /// The site of the link, or of the host.
    pub site: Option<SiteName>,
}

/// Secrets are kept, and compared, only as hashes.
pub struct CallerCache {
    /// The two secrets that are in the data folder, and not in the database.
    admin_token: Digest,
    join_token: Digest,
    known: Mutex<HashMap<(Credential, Digest), Arc<Caller>>>,
    /// Held during a query. False secrets then take up only one connection to the database, and no stale answer
    /// is inserted after [`CallerCache::forget`]. Its value says whether the hosts are to be reloaded in bulk.
    query_lock: tokio::sync::Mutex<bool>,
}

impl CallerCache {
    pub fn new(admin_token: &str, join_token: &str) -> Self {
        let [admin_token, join_token] =
            [admin_token, join_token].map(|token| Digest::of(token.as_bytes()));
        Self { admin_token, join_token, known: Mutex::default(), query_lock: Default::default() }
    }

    pub async fn find(
        &self,
        store: &Store,
        kind: Credential,
        secret: Digest,
    ) -> Result<Option<Arc<Caller>>> {
        if let Some(caller) = self.known().get(&(kind, secret)) {
            return Ok(Some(Arc::clone(caller)));
        }
        let mut needs_reload = self.query_lock.lock().await;
        if kind == Credential::HostSecret && std::mem::take(&mut *needs_reload) {
            self.read_hosts(store).await?;
        }
        if let Some(caller) = self.known().get(&(kind, secret)) {
            return Ok(Some(Arc::clone(caller)));
        }
        let root = |is_trusted| {
            Some(SecretOwner { account: ROOT, is_trusted, is_public: false, site: None })
        };
        let (holder, host) = match kind {
            Credential::Token if secret == self.admin_token => (root(false), None),
            Credential::Link if secret == self.join_token => (root(true), None),
            Credential::Token => (store.secret_owner(Purpose::Token, secret).await?, None),
            Credential::Link => (store.secret_owner(Purpose::Link, secret).await?, None),
            Credential::HostSecret => {
                let host = store.host(secret).await?;
                (host.as_ref().map(owner_of), host)
            }
        };
        let Some(SecretOwner { account, is_trusted, is_public, site }) = holder else {
            return Ok(None);
        };
        let caller = store
            .person(account)
            .await?
            .map(|person| Arc::new(Caller { person, host, is_trusted, is_public, site }));
        self.known().extend(caller.clone().map(|caller| ((kind, secret), caller)));
        Ok(caller)
    }

    /// Runs a query about a secret that may be false, in turn with all the others.
    pub async fn one_at_a_time<T>(&self, query: impl Future<Output = T>) -> T {
        let _querying = self.query_lock.lock().await;
        query.await
    }

    /// Reads the hosts that are likely to call, since after an outage they all do at once.
    pub async fn preload_hosts(&self, store: &Store) -> Result<()> {
        let _querying = self.query_lock.lock().await;
        self.read_hosts(store).await
    }

    async fn read_hosts(&self, store: &Store) -> Result<()> {
        let mut people = HashMap::new();
        for (secret, host) in store.recent_hosts(MAX_PRELOADED).await? {
            let SecretOwner { account, is_trusted, is_public, site } = owner_of(&host);
            if let Entry::Vacant(place) = people.entry(account) {
                place.insert(store.person(account).await?);
            }
            let Some(person) = people[&account].clone() else { continue };
            let caller = Caller { person, host: Some(host), is_trusted, is_public, site };
            self.known().insert((Credential::HostSecret, secret), Arc::new(caller));
        }
        Ok(())
    }

    /// Drops all of an account's callers. Call it after a change to the account, its secrets or its hosts.
    pub async fn forget(&self, account: AccountId) {
        let mut needs_reload = self.query_lock.lock().await;
        let forgotten = self.known().extract_if(|_, caller| caller.person.id == account).count();
        *needs_reload |= forgotten > BULK_RELOAD_THRESHOLD;
    }

    /// Updates a host's release, once that is stored. The entry is kept, as a whole fleet may be upgraded at once.
    pub async fn set_release(&self, secret: Digest, release: &str) {
        let _querying = self.query_lock.lock().await;
        if let Some(caller) = self.known().get_mut(&(Credential::HostSecret, secret))
            && let Some(host) = &mut Arc::make_mut(caller).host
        {
            host.release = Some(release.into());
        }
    }

    /// Drops the holder of one secret.
    pub async fn forget_secret(&self, secret: Digest) {
        let _querying = self.query_lock.lock().await;
        for kind in [Credential::Token, Credential::Link, Credential::HostSecret] {
            self.known().remove(&(kind, secret));
        }
    }

    /// Drops a host whose secret is not at hand. This searches the whole cache.
    pub async fn forget_host_by_id(&self, id: HostId) {
        let _querying = self.query_lock.lock().await;
        self.known().retain(|_, caller| caller.host.as_ref().is_none_or(|host| host.id != id));
    }

    fn known(&self) -> MutexGuard<'_, HashMap<(Credential, Digest), Arc<Caller>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn owner_of(host: &Host) -> SecretOwner {
    SecretOwner {
        account: host.account,
        is_trusted: host.is_trusted(),
        is_public: false,
        site: host.site.clone(),
    }
}
