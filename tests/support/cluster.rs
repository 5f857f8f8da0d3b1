//! Two servers on one Postgres and one bucket, and a load balancer that knows nothing of their health.

use std::sync::Arc;

use idlegrid_common::{Address, JoinLink};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use super::grid::Grid;
use super::postgres::Database;
use super::relay::Relay;
use super::s3::S3;

pub struct Cluster {
    /// The first server is the initial leader.
    pub servers: [Grid; 2],
    pub database: Database,
    pub s3: S3,
    /// The relay through which the servers reach the bucket.
    pub line: Relay,
}

impl Cluster {
    pub fn start(flags: &[&str]) -> Self {
        Self::on(Database::postgres(), flags)
    }

    pub fn on(database: Database, flags: &[&str]) -> Self {
        let s3 = S3::start();
        let line = Relay::start(s3.port());
        let places = [
            format!("--database={}", database.url().unwrap()),
            format!("--blobs={}", s3.url_at(line.port)),
        ];
        let flags = [flags, &[&places[0], &places[1]]].concat();
        Self {
            servers: [(); 2].map(|()| Grid::with_flags(Database::Sqlite, &flags)),
            database,
            s3,
            line,
        }
    }

    /// Runs a query that returns one number.
    pub fn ask(&self, sql: &str) -> i64 {
        ask(&self.database.url().unwrap(), sql).unwrap()
    }
}

/// Runs a statement on a database, and returns any number that it gives.
pub fn ask(url: &str, sql: &str) -> Option<i64> {
    sqlx::any::install_default_drivers();
    Runtime::new().unwrap().block_on(async {
        let mut connection = AnyConnection::connect(url).await.unwrap();
        let rows = sqlx::query(AssertSqlSafe(sql)).fetch_all(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        rows.first().map(|row| row.get(0))
    })
}

/// A load balancer that passes each connection to the next server that accepts it, starting with
/// the first.
pub struct Balancer {
    pub link: JoinLink,
    _runtime: Runtime,
}

impl Balancer {
    pub fn start(servers: &[Grid]) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let own = &servers[0].link.server;
        let token = servers[0].link.token.clone();
        let url = format!("{}://{}", own.scheme(), listener.local_addr().unwrap());
        let link = JoinLink { server: Address { url, ..own.clone() }, token };
        let addresses: Arc<[String]> = servers.iter().map(|grid| grid.address().into()).collect();
        runtime.spawn(async move {
            for turn in 0.. {
                let mut caller = listener.accept().await.unwrap().0;
                let addresses = Arc::clone(&addresses);
                tokio::spawn(async move {
                    for next in turn..turn + addresses.len() {
                        if let Ok(mut server) =
                            TcpStream::connect(&addresses[next % addresses.len()]).await
                        {
                            tokio::io::copy_bidirectional(&mut caller, &mut server).await.ok();
                            break;
                        }
                    }
                });
            }
        });
        Self { link, _runtime: runtime }
    }
}
