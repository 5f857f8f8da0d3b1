//! Accounts, encryption, checked results and credit.

mod access;
mod accounts;
mod checking;
mod credit;
mod floods;
mod login;
mod sessions;
mod tls;
