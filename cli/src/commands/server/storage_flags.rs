//! The flags that say where a server keeps its data.

use std::path::PathBuf;

use clap::Args;
use idlegrid_server::Places;

const HEADING: &str = "Storage";

#[derive(Args)]
pub struct StorageFlags {
    /// The server's folder: for its tokens, and by default the database and the files
    #[arg(long, value_name = "DIR", display_order = 0)]
    data: PathBuf,
    /// A TOML file with any flags of `serve` as keys [default: idlegrid.toml in the data folder, if it is there]
    #[arg(long, value_name = "FILE", display_order = 1)]
    config: Option<PathBuf>,
    /// postgres://USER:PASSWORD@HOST/NAME or sqlite:FILE [default: SQLite in the data folder]
    #[arg(long, value_name = "URL", help_heading = HEADING)]
    database: Option<String>,
    /// Where uploads and results are: a folder, or s3://BUCKET/PREFIX [default: in the data folder]
    #[arg(long, value_name = "URL", help_heading = HEADING)]
    blobs: Option<String>,
}

impl From<StorageFlags> for Places {
    fn from(StorageFlags { data, database, blobs, .. }: StorageFlags) -> Self {
        Self { data, database, blobs }
    }
}
