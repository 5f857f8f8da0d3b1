//! How the servers of one grid share calls: a follower forwards them to the leader.

pub mod gateway;
pub mod peers;
