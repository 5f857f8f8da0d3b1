//! The server's folder: its lock, and the secrets that the admin reads from it.
//!
//! Deleting one of the files and restarting revokes its secret.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use idlegrid_common::{Address, Digest, JoinLink};

pub const ADMIN_TOKEN: &str = "admin.token";
pub const JOIN_LINK: &str = "join.url";
pub const TLS_KEY: &str = "tls.key";
pub const TLS_CERTIFICATE: &str = "tls.crt";
/// The certificate chain from an ACME authority, and the server's account there.
pub const ACME_CERTIFICATE: &str = "acme.crt";
pub const ACME_ACCOUNT: &str = "acme.json";
/// The server's address on its own PC. Every start writes it, so backups leave it out.
pub const LOCAL_URL: &str = "local.url";
pub const GRID_ID: &str = "grid.id";
pub const SIGN_IN_LINK: &str = "sign-in.url";
pub const DATABASE: &str = "idlegrid.db";
const MIN_TOKEN_LENGTH: usize = 16;

/// 256 random bits.
pub fn random_key() -> Result<Digest> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(Digest(bytes.into()))
}

/// 128 random bits, as letters and digits.
pub fn new_token() -> Result<String> {
    Ok(random_key()?.to_string()[..32].to_owned())
}

/// The token of a trusted join link. It starts with `trusted`, so that whoever sees the link can tell.
pub fn new_trusted_token() -> Result<String> {
    Ok(format!("{}{}", JoinLink::TRUSTED, new_token()?))
}

/// Makes every file that this process creates from now on unreadable to other users.
pub fn keep_files_private() {
    #[cfg(unix)]
    rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
}

/// Takes away other users' access to an existing folder. A folder that all users share, such as `/tmp`, is left as
/// it is, and so is another user's, such as a mounted volume. [`keep_files_private`] protects the files in those.
fn make_private(folder: &Path) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        const STICKY: u32 = 0o1000;
        if fs::metadata(folder).is_ok_and(|metadata| metadata.permissions().mode() & STICKY == 0) {
            fs::set_permissions(folder, fs::Permissions::from_mode(0o700)).ok();
        }
    }
    #[cfg(not(unix))]
    let _ = folder;
}

/// The text of a file in a folder, without the space around it; `None` if it is not there.
pub fn read(folder: &Path, name: &str) -> Result<Option<String>> {
    match fs::read_to_string(folder.join(name)) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {name}")),
    }
}

/// Replaces a file in a folder atomically. Only the server's user can read it, because it begins as a temporary file.
pub fn write(folder: &Path, name: &str, secret: &str) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(draft, "{secret}")?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(folder.join(name)).map(drop)?)
    };
    write().with_context(|| format!("cannot write {name}"))
}

pub struct DataFolder {
    pub path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {} as the data folder", path.display());
        let mut folder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(path).with_context(unusable)?;
        make_private(path);
        let lock = File::create(path.join("server.lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("another server is running in {}", path.display())
            }
            Err(TryLockError::Error(error)) => {
                return Err(error).with_context(|| format!("cannot lock {}", path.display()));
            }
        }
        Ok(Self { path: std::path::absolute(path)?, _lock: lock })
    }

    pub fn admin_token(&self) -> Result<String> {
        let token = self.stored_admin_token()?.map_or_else(new_token, Ok)?;
        self.keep(ADMIN_TOKEN, &token).map(|()| token)
    }

    pub fn stored_admin_token(&self) -> Result<Option<String>> {
        let Some(token) = self.read(ADMIN_TOKEN)? else { return Ok(None) };
        let usable =
            token.len() >= MIN_TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(
            usable,
            "admin.token must hold at least {MIN_TOKEN_LENGTH} visible ASCII characters; delete it to get a new one"
        );
        Ok(Some(token))
    }

    /// The trusted join link, which is made if there is none. It keeps its token when the server's address changes.
    pub fn join_link(&self, server: Address) -> Result<JoinLink> {
        let token =
            self.stored_join_link()?.map_or_else(new_trusted_token, |link| Ok(link.token))?;
        let link = JoinLink { server, token };
        self.keep(JOIN_LINK, &link.to_string()).map(|()| link)
    }

    pub fn stored_join_link(&self) -> Result<Option<JoinLink>> {
        let stored = self.read(JOIN_LINK)?.map(|text| text.parse()).transpose();
        stored.context("join.url is damaged; delete it to get a new link")
    }

    /// Writes a file unless it has this text already, so that a server can start on a full disk.
    pub fn keep(&self, name: &str, text: &str) -> Result<()> {
        if self.read(name)?.as_deref() == Some(text) { Ok(()) } else { self.write(name, text) }
    }

    pub fn read(&self, name: &str) -> Result<Option<String>> {
        read(&self.path, name)
    }

    pub fn write(&self, name: &str, secret: &str) -> Result<()> {
        write(&self.path, name, secret)
    }
}
