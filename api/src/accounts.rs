//! People, and the secrets that they hold. What holds a secret has no `Debug`.

use std::fmt;

use idlegrid_common::{AccountId, SecretId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Energy, Expected};
use crate::spec::{Owner, SiteName};

/// What an account may do. Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Lend PCs.
    Volunteer,
    /// Submit jobs, and see their own.
    Owner,
    /// Anything, with no quota.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How much of the grid an account has, or may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Amounts {
    /// Jobs that have not ended.
    pub jobs: u64,
    /// Bytes of uploads and results.
    pub storage: u64,
    /// Hosts that have not left, or have a strike.
    pub hosts: u64,
}

/// A person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Account {
    /// Its id.
    pub id: AccountId,
    /// No other has the same, in any case of letters.
    pub name: Owner,
    /// What it may do.
    pub role: Role,
    /// Whether its password, tokens, links and hosts are refused.
    pub disabled: bool,
    /// Whether it has a password to sign in with.
    #[serde(default)]
    pub has_password: bool,
    /// Whether the leaderboard names it.
    #[serde(default)]
    pub listed: bool,
    /// What it may have, unless it is an admin.
    pub quotas: Amounts,
    /// What it has.
    pub usage: Amounts,
    /// What its hosts have earned, in 10^9 operations.
    pub credit: f64,
    /// What they have drawn for the grid.
    #[serde(default)]
    pub energy: Energy,
}

/// Makes an account.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignUp {
    /// Its name.
    pub name: Owner,
    /// From 8 to 1,024 characters.
    pub password: String,
    /// The token of an invitation, unless sign-up is open.
    #[serde(default)]
    pub invitation: Option<String>,
}

/// Asks whether an invitation can still be used.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InvitationCheck {
    /// Its token.
    pub invitation: String,
}

/// Asks for an API token.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    /// The account's name.
    pub name: Owner,
    /// Its password.
    pub password: String,
    /// What to call the token; by default `login`.
    #[serde(default)]
    pub token_name: Option<Owner>,
}

/// How a browser shows whose it is.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// Signs in with a name and a password.
    SignIn(SignIn),
    /// By making an account.
    SignUp(SignUp),
    /// Signs in with the code of a sign-in link, or an API token.
    Code(String),
}

/// A link that signs a browser in, once, within an hour.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// What follows the server's address.
    pub path: String,
}

/// Changes one's own password.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    /// The present one, if there is one.
    #[serde(default)]
    pub old: String,
    /// From 8 to 1,024 characters.
    pub new: String,
}

/// What an admin changes of an account. What is left out stays.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AccountChange {
    /// An admin who becomes anything else loses their trusted links and hosts.
    pub role: Option<Role>,
    /// Whether it is shut out.
    pub disabled: Option<bool>,
    /// A new password.
    pub password: Option<String>,
    /// Its quota of jobs that have not ended.
    pub max_jobs: Option<u32>,
    /// The most bytes that it may store.
    pub max_storage: Option<u64>,
    /// The most hosts that it may lend.
    pub max_hosts: Option<u32>,
    /// The values that the caller last saw.
    #[serde(skip_serializing_if = "Expected::is_empty")]
    pub expect: Expected,
}

/// Makes an API token.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// What it is for.
    pub name: Owner,
}

/// Makes a join link.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLink {
    /// What it is for.
    pub name: Owner,
    /// Whether it is for an admin's own PCs, which get every job and are hardly checked.
    #[serde(default)]
    pub trusted: bool,
    /// For an admin: whether it is for anybody. Each who uses it gets an account and a link of their own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub public: bool,
    /// For an admin: whose it is to be. An account of that name is made if there is none.
    #[serde(default)]
    pub volunteer: Option<Owner>,
    /// Whether that may be an account that is no volunteer's, or whose name has other capitals.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub existing: bool,
    /// For an admin: the site of the PCs that join with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<SiteName>,
}

/// Makes an invitation, which can be used once within a week.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInvitation {
    /// Whom it is for. They choose their own account's name.
    pub name: Owner,
    /// What they will be.
    pub role: Role,
}

/// An API token, a join link or an invitation.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Secret {
    /// Its id.
    pub id: SecretId,
    /// What it is for.
    pub name: String,
    /// Whose it is.
    pub account: String,
    /// Whether it is a link whose hosts are trusted.
    pub trusted: bool,
    /// Whether it is a link that gives each who uses it an account.
    #[serde(default)]
    pub public: bool,
    /// For a link, the site of its hosts.
    #[serde(default)]
    pub site: Option<SiteName>,
    /// For an invitation, the role that it gives.
    pub role: Option<Role>,
    /// When it was made, in milliseconds since 1970 (UTC).
    pub created_ms: u64,
    /// Whether it is the token, or the browser's session, with which the list was asked for.
    #[serde(default)]
    pub current: bool,
    /// The token or the link itself, only in the reply that makes it. The server keeps a hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}
