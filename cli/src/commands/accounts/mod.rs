//! The commands for signing in, and for managing accounts and their tokens, links and invitations.

mod login;
mod manage;
mod password;
mod secrets;

pub use self::login::{Login, Signup, logout};
pub use self::manage::Accounts;
pub use self::secrets::{Invitation, Link, Secrets, Token};
