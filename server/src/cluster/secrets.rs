//! Gives all servers of a grid the same admin token, join link and TLS key, through their database.
//!
//! A data folder takes each secret from the database. But if its own file has been changed or deleted since
//! it last did so, its new secret replaces the database's.

use anyhow::Result;
use idlegrid_common::{Address, Digest, JoinLink};

use crate::data_folder::{
    ADMIN_TOKEN, DataFolder, JOIN_LINK, TLS_KEY, new_token, new_trusted_token,
};
use crate::listener::tls::generate_key;
use crate::store::Store;

/// The file with the hashes of the secrets that the folder last shared with the database, one to a line.
const SHARED_HASHES: &str = "shared.hashes";

/// Makes the secrets of a data folder and of its database the same.
pub async fn share_secrets(folder: &DataFolder, database: &str) -> Result<()> {
    let last_shared = folder.read(SHARED_HASHES)?;
    let store = Store::open(database).await?;
    let share = async |name: &str, own: Option<String>, fresh: String| {
        let is_unchanged =
            |last_shared: &String| own.as_ref().is_some_and(|own| last_shared.contains(&hash(own)));
        let overwrites = last_shared.as_ref().is_some_and(|last_shared| !is_unchanged(last_shared));
        store.get_or_set(&format!("shared {name}"), &own.unwrap_or(fresh), overwrites).await
    };
    let token = share(ADMIN_TOKEN, folder.stored_admin_token()?, new_token()?).await?;
    let own_link = folder.stored_join_link()?;
    let link =
        share(JOIN_LINK, own_link.clone().map(|link| link.token), new_trusted_token()?).await?;
    let fresh_key = generate_key()?.serialize_pem().trim_end().into();
    let key = share(TLS_KEY, folder.read(TLS_KEY)?, fresh_key).await?;
    store.close().await;

    folder.keep(ADMIN_TOKEN, &token)?;
    folder.keep(TLS_KEY, &key)?;
    // The address is a placeholder until the server has worked out the real one, for which it needs the key.
    let server = own_link.map_or(Address::of_url("http://localhost".into()), |link| link.server);
    folder.keep(JOIN_LINK, &JoinLink { server, token: link.clone() }.to_string())?;
    folder.keep(SHARED_HASHES, &[token, link, key].map(|secret| hash(&secret)).join("\n"))
}

fn hash(secret: &str) -> String {
    Digest::of(format!("agreed {secret}").as_bytes()).to_string()
}
