//! Injects faults into processes and their disks, and recovers from them.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use idlegrid_common::{JoinLink, SplitMix64};
use rustix::process::Signal;
use tempfile::TempDir;

use super::network::Network;
use crate::support::grid::Grid;
use crate::support::postgres::Postgres;
use crate::support::process::Process;
use crate::support::shim;

/// The last agent belongs to a volunteer, so its results are checked.
const AGENTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillAgent,
    FreezeAgent,
    FillAgentsDisk,
    KillServer,
    FreezeServer,
    FillServersDisk,
    CrashDatabase,
}

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Agent(usize),
    Server(usize),
    Database,
}

pub struct Victims<'a> {
    pub servers: &'a mut [Grid],
    postgres: Option<&'a mut Postgres>,
    agents: Vec<Process>,
    links: Vec<JoinLink>,
    pub network: Network,
    random: SplitMix64,
    /// The kinds of fault not yet used in this round. Every kind is used once before any repeats.
    unused: Vec<Fault>,
    pub tally: BTreeMap<Fault, u64>,
    full_disk: (TempDir, PathBuf),
}

impl<'a> Victims<'a> {
    pub fn new(
        servers: &'a mut [Grid],
        postgres: Option<&'a mut Postgres>,
        mut random: SplitMix64,
    ) -> Self {
        let network = Network::start(servers, random.next_u64());
        let grid = &servers[0];
        grid.person("Vera", "volunteer");
        let mut tokens = vec![grid.link.token.clone(); AGENTS - 1];
        tokens.push(grid.link_for("Vera").token);
        let links = tokens
            .into_iter()
            .map(|token| JoinLink { server: network.address.clone(), token })
            .collect();
        let (agents, unused, tally) = Default::default();
        let full_disk = shim("full_disk");
        let mut victims =
            Self { servers, postgres, agents, links, network, random, unused, tally, full_disk };
        for at in 0..victims.servers.len() {
            victims.servers[at].server.end(Signal::TERM);
            victims.start_server(at);
        }
        victims.agents = (0..AGENTS).map(|at| victims.start_agent(at)).collect();
        victims
    }

    pub fn injected(&self) -> u64 {
        self.tally.values().sum()
    }

    /// Injects one fault, or two at once, and undoes them after a random time. That time may be
    /// longer or shorter than a lease and a leader's term.
    pub fn inject(&mut self) {
        let mut faults = vec![self.next_fault()];
        let second = (self.draw(3) == 0).then(|| self.next_fault());
        faults.extend(second.filter(|second| second.1 != faults[0].1));
        for &(fault, victim) in &faults {
            *self.tally.entry(fault).or_default() += 1;
            self.inflict(fault, victim);
        }
        let is_at_leader =
            self.servers.len() > 1 && faults.iter().any(|it| matches!(it.1, Victim::Server(_)));
        let longest = if is_at_leader { 6000 } else { 1500 };
        std::thread::sleep(Duration::from_millis(self.draw(longest) as u64));
        // A server cannot start without its database, and an agent's start waits for a server.
        faults.sort_by_key(|it| {
            (it.1 != Victim::Database, matches!(it.1, Victim::Agent(_)), it.0 == Fault::KillServer)
        });
        faults.into_iter().for_each(|(fault, victim)| self.heal(fault, victim));
    }

    fn draw(&mut self, bound: usize) -> usize {
        (self.random.next_u64() % bound as u64) as usize
    }

    fn next_fault(&mut self) -> (Fault, Victim) {
        use Fault::*;
        if self.unused.is_empty() {
            self.unused = vec![
                KillAgent,
                FreezeAgent,
                FillAgentsDisk,
                KillServer,
                FreezeServer,
                FillServersDisk,
            ];
            self.unused.extend(self.postgres.as_ref().map(|_| CrashDatabase));
        }
        let index = self.draw(self.unused.len());
        match self.unused.swap_remove(index) {
            fault @ (KillAgent | FreezeAgent | FillAgentsDisk) => {
                (fault, Victim::Agent(self.draw(AGENTS)))
            }
            CrashDatabase => (CrashDatabase, Victim::Database),
            fault => (fault, Victim::Server(self.draw(self.servers.len()))),
        }
    }

    fn inflict(&mut self, fault: Fault, victim: Victim) {
        match fault {
            Fault::KillAgent | Fault::KillServer => _ = self.process(victim).end(Signal::KILL),
            Fault::FreezeAgent | Fault::FreezeServer => self.process(victim).signal(Signal::STOP),
            Fault::FillAgentsDisk | Fault::FillServersDisk => {
                fs::write(self.switch(victim), "").unwrap()
            }
            Fault::CrashDatabase => self.postgres.as_mut().unwrap().crash(),
        }
    }

    fn heal(&mut self, fault: Fault, victim: Victim) {
        match (fault, victim) {
            (Fault::FreezeAgent | Fault::FreezeServer, _) => {
                self.process(victim).signal(Signal::CONT)
            }
            (Fault::FillAgentsDisk | Fault::FillServersDisk, _) => {
                fs::remove_file(self.switch(victim)).unwrap()
            }
            (_, Victim::Agent(at)) => self.agents[at] = self.start_agent(at),
            (_, Victim::Server(at)) => self.start_server(at),
            (_, Victim::Database) => self.postgres.as_mut().unwrap().restart(),
        }
    }

    fn process(&mut self, victim: Victim) -> &mut Process {
        let process = match victim {
            Victim::Agent(at) => &mut self.agents[at],
            Victim::Server(at) => &mut self.servers[at].server,
            Victim::Database => unreachable!(),
        };
        assert!(!process.has_ended(), "an earlier fault has ended it");
        process
    }

    fn folder(&self, victim: Victim) -> PathBuf {
        match victim {
            Victim::Agent(at) => self.servers[0].path(&format!("agent-{at}")),
            Victim::Server(at) => self.servers[at].path("server"),
            Victim::Database => unreachable!(),
        }
    }

    /// The path of a flag file. The victim's disk is full while that file exists.
    fn switch(&self, victim: Victim) -> PathBuf {
        self.folder(victim).with_extension("full")
    }

    fn environment(&self, victim: Victim) -> [(&'static str, PathBuf); 3] {
        [
            ("LD_PRELOAD", self.full_disk.1.clone()),
            ("FULL_FOLDER", self.folder(victim)),
            ("FULL_WHILE", self.switch(victim)),
        ]
    }

    fn start_agent(&self, at: usize) -> Process {
        let mut command =
            self.servers[0].agent_command(&format!("agent-{at}"), &self.links[at], "native");
        let agent = Process::start(
            command.arg("--allow-programs").envs(self.environment(Victim::Agent(at))),
        );
        agent.wait_for_log("working as host");
        agent
    }

    fn start_server(&mut self, at: usize) {
        let environment = self.environment(Victim::Server(at));
        self.servers[at].restart_with(&environment.each_ref().map(|(name, path)| (*name, &**path)));
    }
}
