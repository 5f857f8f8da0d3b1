//! Tokens, the secrets of hosts, and the key that signs leases.

use idlegrid_common::Digest;
use idlegrid_server::store::{NewSecret, Purpose, ROOT, Store};

use super::{AWKWARD, enrol, with_url};
use crate::support::on_both_databases;
use crate::support::postgres::Database;

on_both_databases!(
    only_the_latest_tokens_of_a_name_are_kept,
    the_lease_key_and_hosts_are_there_after_reopening
);

fn only_the_latest_tokens_of_a_name_are_kept(database: Database) {
    with_url(database, async |url| {
        let store = Store::open(url).await.unwrap();
        let holder = &store.person(ROOT).await.unwrap().unwrap();
        for name in ["a", "b", "a", "a"] {
            let token = NewSecret::plain(holder, Purpose::Token, name.into());
            let count = store.secrets(Purpose::Token, None, 0, 9).await.unwrap().len();
            store.add_secret(token, Digest::of(&count.to_le_bytes())).await.unwrap();
        }
        assert!(
            store.revoke_older(ROOT, "a", 2).await.unwrap()
                && !store.revoke_older(ROOT, "a", 2).await.unwrap()
        );
        let kept = store.secrets(Purpose::Token, Some(ROOT), 0, 9).await.unwrap();
        assert_eq!(kept.iter().map(|token| token.id.0).collect::<Vec<_>>(), [2, 3, 4]);
    });
}

fn the_lease_key_and_hosts_are_there_after_reopening(database: Database) {
    with_url(database, async |url| {
        let store = Store::open(url).await.unwrap();
        let key = store.lease_key(Digest::of(b"first")).await.unwrap();
        let id = enrol(&store, b"secret").await;
        store.close().await;

        let store = Store::open(url).await.unwrap();
        assert_eq!(store.lease_key(Digest::of(b"second")).await.unwrap(), key);
        assert_eq!(
            store.host(Digest::of(b"secret")).await.unwrap().map(|host| (host.id, host.name)),
            Some((id, AWKWARD.into()))
        );
        assert_eq!(store.host(Digest::of(b"other")).await.unwrap(), None);
    });
}
