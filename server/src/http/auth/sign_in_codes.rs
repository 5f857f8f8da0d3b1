//! The one-time codes in links that sign a browser in.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use idlegrid_common::{AccountId, Digest};

use crate::data_folder::new_token;

const CODE_LIFE: Duration = Duration::from_secs(3600);
/// An account's older links stop working when it has made this many.
const CODES_KEPT: usize = 10;

/// The codes in sign-in links, by their hashes. A restart forgets them.
#[derive(Default)]
pub struct SignInCodes(Mutex<HashMap<Digest, Code>>);

#[derive(Clone, Copy)]
struct Code {
    account: AccountId,
    /// The hash of the API token that asked for the code. The code works only for as long as that token does.
    token: Digest,
    made: Instant,
}

impl SignInCodes {
    /// Makes a code, and returns the part of its link that follows the server's address. The code is in the URL's
    /// fragment, which no proxy logs.
    pub fn issue(&self, account: AccountId, token: Digest) -> anyhow::Result<String> {
        let code = new_token()?;
        let mut codes = self.codes();
        let mut own: Vec<_> =
            codes.values().filter(|it| it.account == account).map(|it| it.made).collect();
        own.sort_unstable();
        let dropped = own.iter().rev().nth(CODES_KEPT - 1).copied();
        codes.retain(|_, it| {
            it.made.elapsed() < CODE_LIFE && (it.account != account || Some(it.made) > dropped)
        });
        codes.insert(Digest::of(code.as_bytes()), Code { account, token, made: Instant::now() });
        Ok(format!("/#/sign-in/{code}"))
    }

    /// Makes an account's links stop working.
    pub fn forget(&self, account: AccountId) {
        self.codes().retain(|_, code| code.account != account);
    }

    /// Uses a code up, and returns the hash of the token that it stands for.
    pub fn redeem(&self, code: Digest) -> Option<Digest> {
        self.codes().remove(&code).filter(|it| it.made.elapsed() < CODE_LIFE).map(|it| it.token)
    }

    fn codes(&self) -> MutexGuard<'_, HashMap<Digest, Code>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
