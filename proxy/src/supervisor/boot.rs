//! How a supervisor starts: from nothing, or from the handoff of the supervisor that it replaces.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use rota_protocol::release::Release;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::LocalSet;
use tracing::{debug, info, warn};

use super::api::Api;
use super::clock::now;
use super::config::{ConfigState, ConfigStore, FileReader};
use super::discovery::Discovery;
use super::metrics::PodMetrics;
use super::operator::OperatorContact;
use super::releases::Releases;
use super::signals::Signals;
use super::sockets::Sockets;
use super::upgrade::{self, Handoff, Inherited, Parts, StartMode, Upgrades};
use super::workers::{Workers, WorkersState};
use super::{Options, Supervisor};
use crate::ipc::Discovered;
use crate::ipc::counters::SharedCounters;
use crate::os::memory::EagerPurge;
use crate::os::state::{OWN_BINARY, StateDir};
use crate::telemetry::metrics::Metrics;

/// Runs the supervisor until it is told to stop.
pub fn main(options: Options) -> Result<()> {
    crate::os::memory::exclude_from_core_dumps();
    let mode = StartMode::from_environment();
    if mode == StartMode::Check {
        Handoff::print_check_result();
        return Ok(());
    }
    raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    LocalSet::new().block_on(&runtime, async {
        start(options, mode)?.run().await;
        Ok(())
    })
}

fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit {
        current: maximum,
        maximum,
    };
    if let Err(cause) = setrlimit(Resource::Nofile, limit) {
        warn!("cannot raise the descriptor limit: {cause}");
    }
}

fn start(options: Options, mode: StartMode) -> Result<Supervisor> {
    let signals = Signals::listen()?;
    let _purge = EagerPurge::begin();
    let state_dir = open_state_dir(&options)?;
    let mut releases = Releases::new(state_dir, Release::of(File::open(OWN_BINARY)?)?);
    debug!(?mode, release = %releases.own().short(), "starting the supervisor");
    let mut file_reader = FileReader::default();
    let Inherited {
        parts,
        mut sockets,
        processes,
    } = match mode {
        StartMode::Resume => Handoff::inherit()?,
        _ => first_state(&options, &mut releases, &mut file_reader, mode)?,
    };
    let state_dir = releases.state_dir();
    // Other releases look for the shared counters under this name in the handoff.
    let counters = sockets.get_or_open("board", || Ok(SharedCounters::create()?))?;
    let workers = Workers::new(parts.workers, processes, counters, &options, state_dir)?;
    let api = Api::open(&options, state_dir, &mut sockets)?;
    let config = ConfigStore::new(parts.config, &options, state_dir)?;
    sockets.set_listeners(options.bind, &config.settings().listeners)?;

    let mut supervisor = Supervisor {
        operator: options.pod().map(|_| OperatorContact::new(now())),
        options,
        releases,
        sockets,
        config,
        file_reader,
        discovery: Discovery::new(parts.discovered),
        workers,
        upgrades: parts.upgrades,
        metrics: PodMetrics::new(parts.metrics),
        api,
        signals,
        stop_at: None,
        bind_at: None,
    };
    supervisor.apply_settings();
    let ports: Vec<_> = supervisor
        .sockets
        .listeners()
        .map(|(port, _)| port)
        .collect();
    info!(release = %supervisor.releases.own().short(), ?ports, "supervising");
    // A worker may have exited during the handoff.
    supervisor.reap_workers();
    Ok(supervisor)
}

/// Creates the state folder, and keeps unprivileged workers from changing it.
fn open_state_dir(options: &Options) -> Result<StateDir> {
    let state_dir = StateDir::create(&options.state_dir)?;
    if options.workers_drop_privileges() {
        state_dir.restrict_to_owner()?;
        if let Some(folder) = options.pod().and_then(|pod| pod.memory_dir.as_ref()) {
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
    }
    Ok(state_dir)
}

/// Builds the state of a supervisor that has no predecessor. If the proxy had been upgraded before
/// a restart, this executes that release instead and does not return.
fn first_state(
    options: &Options,
    releases: &mut Releases,
    file_reader: &mut FileReader,
    mode: StartMode,
) -> Result<Inherited> {
    let state_dir = releases.state_dir();
    let mut sockets = Sockets::default();
    sockets.get_or_open("lock", || Ok(state_dir.lock()?.into()))?;
    if state_dir.verify(releases.own()).is_err() {
        state_dir.stage(Path::new(OWN_BINARY))?;
    }
    let boot_release = match state_dir.record() {
        Some(record) if mode == StartMode::Recorded => record.boot,
        _ => {
            upgrade::exec_recorded_release(releases);
            releases.own().clone()
        }
    };
    let parts = Parts {
        config: ConfigState::load(&options.source, releases.state_dir(), file_reader)?,
        discovered: Discovered::default(),
        workers: WorkersState::default(),
        upgrades: Upgrades::new(boot_release),
        metrics: Metrics::new(),
    };
    Ok(Inherited {
        parts,
        sockets,
        processes: Vec::new(),
    })
}
