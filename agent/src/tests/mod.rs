//! Tests of several of the agent's parts together, against a mock server.

mod executor;
mod mock_server;
mod upgrade;
