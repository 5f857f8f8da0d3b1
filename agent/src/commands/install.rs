//! Installs the agent so that the system starts it. The system runs a copy of this program, because
//! the original may be deleted from a Downloads folder, and a service's account may not be able to
//! read it.

use std::env::consts::EXE_SUFFIX;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use idlegrid_common::Digest;
use idlegrid_system::startup::{self, Entry, Mode};
use tokio::time::{Instant, sleep};

use crate::control::{ControlClient, Status};
use crate::folder::{DataFolder, PROGRAM};
use crate::identity::Identity;

pub const NAME: &str = "idlegrid-agent";
/// How long to wait for the agent to start and find its devices.
const STARTING_TIME: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(100);

/// The data folder of a user's own agent.
pub fn own_data() -> Option<PathBuf> {
    Some(dirs::data_local_dir()?.join("idlegrid").join("agent"))
}

pub struct Installation {
    folder: DataFolder,
    /// The agent's name among the system's services.
    name: String,
    prefix: Vec<String>,
}

impl Installation {
    pub fn new(folder: &DataFolder, prefix: &[&str]) -> Self {
        let path = folder.path();
        let name = if own_data().is_some_and(|own| own == path) {
            NAME.to_owned()
        } else if startup::service_data() == path {
            format!("{NAME}-service")
        } else {
            format!("{NAME}-{:.8}", Digest::of(path.as_os_str().as_encoded_bytes()).to_string())
        };
        Self {
            folder: folder.clone(),
            name,
            prefix: prefix.iter().map(|&word| word.into()).collect(),
        }
    }

    fn entry(&self, program: PathBuf) -> Entry {
        // A copy has the agent's name, and so needs no prefix.
        let is_copy =
            program.file_name().is_some_and(|name| name.to_string_lossy().starts_with(NAME));
        let prefix = if is_copy { Vec::new() } else { self.prefix.clone() };
        Entry { name: self.name.clone(), program, prefix, data: self.folder.path().into() }
    }

    /// This process's arguments, as a program with the agent's name takes them.
    pub fn own_arguments(&self) -> Vec<OsString> {
        let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
        for word in &self.prefix {
            if let Some(at) = arguments.iter().position(|argument| argument == word.as_str()) {
                arguments.remove(at);
            }
        }
        arguments
    }

    pub fn mode(&self) -> Option<Mode> {
        self.entry(PathBuf::new()).installed()
    }

    fn copy(&self, mode: Mode) -> PathBuf {
        match mode {
            Mode::Login => self.folder.join(PROGRAM).join(format!("{NAME}{EXE_SUFFIX}")),
            Mode::Service => startup::service_programs().join(format!("{}{EXE_SUFFIX}", self.name)),
        }
    }

    /// Has the system start this program from now on. The agent must not be running.
    pub fn install(&self, mode: Mode) -> Result<()> {
        self.entry(PathBuf::new()).remove()?;
        let copy = self.copy(mode);
        let installed = copy_program(&copy).and_then(|()| self.entry(copy).install(mode));
        installed.inspect_err(|_| self.remove().unwrap_or(()))
    }

    /// Undoes [`install`](Self::install).
    pub fn remove(&self) -> Result<()> {
        self.entry(PathBuf::new()).remove()?;
        for copy in [Mode::Login, Mode::Service]
            .map(|mode| self.copy(mode))
            .iter()
            .filter(|copy| copy.exists())
        {
            delete_program(copy).with_context(|| format!("cannot remove {}", copy.display()))?;
            copy.parent().map(fs::remove_dir);
        }
        Ok(())
    }

    /// Starts the agent in the background, in place of any that is running. If the installed copy
    /// is not this program, it is replaced first.
    pub async fn launch(&self) -> Result<()> {
        Identity::load(&self.folder)?;
        ControlClient::stop(&self.folder).await?;
        let program = match self.mode() {
            Some(mode) if !is_this_program(&self.copy(mode)) => {
                self.install(mode).map(|()| self.copy(mode))?
            }
            Some(mode) => self.copy(mode),
            None => std::env::current_exe()?,
        };
        self.entry(program).start()
    }

    /// Like [`launch`](Self::launch), and waits until the agent is up.
    pub async fn start(&self) -> Result<Status> {
        self.launch().await?;
        let began = Instant::now();
        let mut was_running = false;
        loop {
            sleep(POLL).await;
            let is_late = began.elapsed() > STARTING_TIME;
            match ControlClient::find(&self.folder).await? {
                Some(client) if is_late || client.status.has_started() => return Ok(client.status),
                Some(_) => was_running = true,
                None if is_late || was_running => {
                    bail!("the agent did not start; `logs` and `doctor` say why")
                }
                None => {}
            }
        }
    }
}

fn is_this_program(copy: &Path) -> bool {
    let own = std::env::current_exe().and_then(fs::read);
    own.is_ok_and(|own| fs::read(copy).is_ok_and(|copy| copy == own))
}

fn copy_program(copy: &Path) -> Result<()> {
    let write = || {
        let draft = copy.with_extension("new");
        copy.parent().map(fs::create_dir_all).transpose()?;
        fs::copy(std::env::current_exe()?, &draft)?;
        #[cfg(unix)]
        for path in [&draft, &draft.with_file_name("")] {
            fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        }
        once_unused(|| fs::rename(&draft, copy))
    };
    if is_this_program(copy) {
        return Ok(());
    }
    write().with_context(|| format!("cannot copy this program to {}", copy.display()))
}

fn delete_program(copy: &Path) -> std::io::Result<()> {
    // Windows will not delete a program that is running.
    #[cfg(windows)]
    if std::env::current_exe().and_then(fs::canonicalize)? == copy.canonicalize()? {
        return self_replace::self_delete_outside_path(copy.ancestors().nth(2).unwrap_or(copy));
    }
    once_unused(|| fs::remove_file(copy))
}

/// Deletes or replaces the program of an agent that has just stopped. Windows refuses that until its process has
/// gone, so there it is tried for five seconds.
pub fn once_unused<E>(change: impl Fn() -> Result<(), E>) -> Result<(), E> {
    #[cfg(windows)]
    for _ in 0..50 {
        if change().is_ok() {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    change()
}
