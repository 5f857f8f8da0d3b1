//! From a secret to its holder, with no query for one who has called before.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use idlegrid_api::spec::SiteName;
use idlegrid_common::{AccountId, Digest, HostId};

use crate::store::{Host, Person, Purpose, ROOT, SecretOwner, Store};

const HOSTS_LEARNT: u32 = 50_000;
/// So many hosts are sooner read together than as each calls.
const FLEET: usize = 200;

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
    /// The site of the link, or of the host.
    pub site: Option<SiteName>,
}

/// Secrets are kept, and compared, only as hashes.
pub struct Directory {
    /// Those in the data folder.
    admin_token: Digest,
    join_token: Digest,
    known: Mutex<HashMap<(Credential, Digest), Arc<Caller>>>,
    /// Held over a query, so that false secrets take up one connection to the database, and so that no
    /// answer outlives [`Directory::forget`]. It says whether that has lost a fleet.
    asking: tokio::sync::Mutex<bool>,
}

impl Directory {
    pub fn new(admin_token: &str, join_token: &str) -> Self {
        let [admin_token, join_token] =
            [admin_token, join_token].map(|token| Digest::of(token.as_bytes()));
        Self { admin_token, join_token, known: Mutex::default(), asking: Default::default() }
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
        let mut has_lost_a_fleet = self.asking.lock().await;
        if kind == Credential::HostSecret && std::mem::take(&mut *has_lost_a_fleet) {
            self.read_hosts(store).await?;
        }
        if let Some(caller) = self.known().get(&(kind, secret)) {
            return Ok(Some(Arc::clone(caller)));
        }
        let root = |is_trusted| Some(SecretOwner { account: ROOT, is_trusted, site: None });
        let (holder, host) = match kind {
            Credential::Token if secret == self.admin_token => (root(false), None),
            Credential::Link if secret == self.join_token => (root(true), None),
            Credential::Token => (store.secret_owner(Purpose::Token, secret).await?, None),
            Credential::Link => (store.secret_owner(Purpose::Link, secret).await?, None),
            Credential::HostSecret => {
                let host = store.host(secret).await?;
                (host.as_ref().map(holding), host)
            }
        };
        let Some(SecretOwner { account, is_trusted, site }) = holder else { return Ok(None) };
        let caller = store
            .person(account)
            .await?
            .map(|person| Arc::new(Caller { person, host, is_trusted, site }));
        self.known().extend(caller.clone().map(|caller| ((kind, secret), caller)));
        Ok(caller)
    }

    /// Reads the hosts that are likely to call, since after an outage they all do at once.
    pub async fn learn_hosts(&self, store: &Store) -> Result<()> {
        let _turn = self.asking.lock().await;
        self.read_hosts(store).await
    }

    async fn read_hosts(&self, store: &Store) -> Result<()> {
        let mut people = HashMap::new();
        for (secret, host) in store.recent_hosts(HOSTS_LEARNT).await? {
            let SecretOwner { account, is_trusted, site } = holding(&host);
            if let Entry::Vacant(place) = people.entry(account) {
                place.insert(store.person(account).await?);
            }
            let Some(person) = people[&account].clone() else { continue };
            let caller = Caller { person, host: Some(host), is_trusted, site };
            self.known().insert((Credential::HostSecret, secret), Arc::new(caller));
        }
        Ok(())
    }

    /// For after a change to an account, its secrets or its hosts.
    pub async fn forget(&self, account: AccountId) {
        let mut has_lost_a_fleet = self.asking.lock().await;
        let forgotten = self.known().extract_if(|_, caller| caller.person.id == account).count();
        *has_lost_a_fleet |= forgotten > FLEET;
    }

    /// For after that has been stored. A whole fleet may be upgraded at once.
    pub async fn set_release(&self, secret: Digest, release: &str) {
        let _turn = self.asking.lock().await;
        if let Some(caller) = self.known().get_mut(&(Credential::HostSecret, secret))
            && let Some(host) = &mut Arc::make_mut(caller).host
        {
            host.release = Some(release.into());
        }
    }

    /// For after its holder has changed, as a host's name may.
    pub async fn forget_secret(&self, secret: Digest) {
        let _turn = self.asking.lock().await;
        for kind in [Credential::Token, Credential::Link, Credential::HostSecret] {
            self.known().remove(&(kind, secret));
        }
    }

    /// For after a change to a host whose secret is not at hand.
    pub async fn forget_host_by_id(&self, id: HostId) {
        let _turn = self.asking.lock().await;
        self.known().retain(|_, caller| caller.host.as_ref().is_none_or(|host| host.id != id));
    }

    fn known(&self) -> MutexGuard<'_, HashMap<(Credential, Digest), Arc<Caller>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn holding(host: &Host) -> SecretOwner {
    SecretOwner { account: host.account, is_trusted: host.is_trusted(), site: host.site.clone() }
}
