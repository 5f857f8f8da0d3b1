//! Hashes and verifies passwords. Argon2 takes 19 MiB and tens of milliseconds, so tries are limited, and run one at
//! a time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use argon2::password_hash::generate_salt;
use argon2::password_hash::phc::{Output, ParamsString, Salt};
use argon2::{Algorithm, Argon2, Block, Params, PasswordHash, Version, password_hash};
use idlegrid_api::spec::Owner;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_blocking;

use super::limits::{RateLimiter, busy};
use crate::api_error::ApiError;
use crate::listener::Origin;

const PASSWORD_CHARACTERS: std::ops::RangeInclusive<usize> = 8..=1024;
const MAX_WAITING: usize = 64;

pub struct Passwords {
    /// The three limits are checked in this order, so that one origin cannot use up all the tries for a name.
    by_origin_and_name: RateLimiter<(Origin, String)>,
    by_origin: RateLimiter<Origin>,
    by_name: RateLimiter<String>,
    waiting: Semaphore,
    /// Argon2's working memory, which is locked for each hash. It is reused, because the allocator would not give
    /// most of a fresh buffer back to the system.
    memory: Arc<Mutex<Vec<Block>>>,
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            by_origin_and_name: RateLimiter::new(
                10,
                Duration::from_secs(6),
                "too many tries for this name",
            ),
            by_origin: RateLimiter::new(
                60,
                Duration::from_secs(1),
                "too many tries from this address",
            ),
            by_name: RateLimiter::new(100, Duration::from_secs(5), "too many tries for this name"),
            waiting: Semaphore::new(MAX_WAITING),
            memory: Arc::default(),
        }
    }
}

impl Passwords {
    /// Counts a try at a name's password, or at taking the name.
    pub fn count_try(&self, origin: Origin, name: &Owner) -> Result<(), ApiError> {
        let name = name.key();
        self.by_origin_and_name.check(&(origin, name.clone()))?;
        self.by_origin.check(&origin)?;
        self.by_name.check(&name)
    }

    /// A new password's hash, as a PHC string.
    pub async fn hash(&self, password: String) -> Result<String, ApiError> {
        if !PASSWORD_CHARACTERS.contains(&password.chars().count()) {
            return Err(ApiError::Malformed(
                "password: a password has 8 to 1,024 characters".into(),
            ));
        }
        Ok(self.derive(password, None).await?.to_string())
    }

    /// Checks a password against a hash. An empty hash takes just as long, so the time does not reveal which names
    /// exist.
    pub async fn verify(&self, password: String, hash: String) -> Result<(), ApiError> {
        let known = PasswordHash::new(&hash).ok();
        let derived = self.derive(password, known.clone()).await?;
        // `Output` is compared in constant time.
        if known.is_some_and(|known| known.hash == derived.hash) {
            Ok(())
        } else {
            Err(ApiError::WrongPassword)
        }
    }

    async fn derive(
        &self,
        password: String,
        like: Option<PasswordHash>,
    ) -> Result<PasswordHash, ApiError> {
        let _place =
            self.waiting.try_acquire().map_err(|_| busy("too many people are signing in"))?;
        let mut memory = Arc::clone(&self.memory).lock_owned().await;
        let derived = spawn_blocking(move || derive(password.as_bytes(), like, &mut memory)).await;
        Ok(derived
            .map_err(anyhow::Error::from)?
            .map_err(|error| anyhow!("cannot hash a password: {error}"))?)
    }
}

/// Hashes a password with the salt and the costs of `like`, or else with a new salt and the default costs.
fn derive(
    password: &[u8],
    like: Option<PasswordHash>,
    memory: &mut Vec<Block>,
) -> password_hash::Result<PasswordHash> {
    let params = like.as_ref().map_or(Ok(Params::DEFAULT), Params::try_from)?;
    let salt = like.and_then(|like| like.salt).map_or_else(|| Salt::new(&generate_salt()), Ok)?;
    let mut output = [0; Params::DEFAULT_OUTPUT_LEN];
    memory.resize(params.block_count(), Block::default());
    Argon2::from(params.clone()).hash_password_into_with_memory(
        password,
        &salt,
        &mut output,
        memory,
    )?;
    Ok(PasswordHash {
        algorithm: Algorithm::default().ident(),
        version: Some(Version::default().into()),
        params: ParamsString::try_from(&params)?,
        salt: Some(salt),
        hash: Some(Output::new(&output)?),
    })
}

#[cfg(test)]
mod tests {
    use argon2::{PasswordHasher, PasswordVerifier};

    use super::*;

    #[tokio::test]
    async fn its_hashes_are_the_librarys_own_and_each_has_a_new_salt() {
        let passwords = Passwords::default();
        let password = "correct horse";
        let own = passwords.hash(password.into()).await.unwrap();
        assert!(
            own.starts_with("$argon2id$v=19$m=19456,t=2,p=1$")
                && own != passwords.hash(password.into()).await.unwrap()
        );
        Argon2::default().verify_password(password.as_bytes(), own.as_str()).unwrap();
        let theirs = Argon2::default().hash_password(password.as_bytes()).unwrap().to_string();
        passwords.verify(password.into(), theirs).await.unwrap();
    }
}
