//! What a supervisor passes to the one that replaces it, as JSON on standard input.
//!
//! Supervisors of different releases read each other's handoff. So serialized names never change,
//! and a new key must be optional.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, RawFd};

use anyhow::{Context, Result, ensure};
use rota_protocol::config::Config;
use rota_protocol::control::{Crash, PublishedConfig};
use rota_protocol::release::Release;
use serde::{Deserialize, Serialize};

use super::{Attempt, Upgrades};
use crate::ipc::{Channel, Discovered, read_whole};
use crate::net::tls::TicketKeys;
use crate::os::state::OWN_BINARY;
use crate::os::sys;
use crate::supervisor::clock::Time;
use crate::supervisor::config::ConfigState;
use crate::supervisor::sockets::Sockets;
use crate::supervisor::workers::{Process, ProcessInfo, Slots, WorkersState};
use crate::telemetry::metrics::Metrics;

/// What a new binary prints when it can read the handoff.
pub(super) const CAN_RESUME: &str = "can resume";

#[derive(Serialize, Deserialize)]
pub struct Handoff {
    #[serde(rename = "memory")]
    pub(super) state: HandoffState,
    pub(super) sockets: BTreeMap<String, RawFd>,
    /// Each worker, with the descriptor of its channel.
    pub(super) workers: Vec<(RawFd, ProcessInfo)>,
}

/// The serialized form of [`Parts`], whose types document the fields.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct HandoffState {
    boot_release: Release,
    pub(super) published: PublishedConfig,
    config_error: Option<String>,
    #[serde(rename = "findings")]
    discovered: Discovered,
    trusted_from: Time,
    has_started: bool,
    slots: Slots,
    attempt: Option<Attempt>,
    last_crash: Option<Crash>,
    ticket_keys: TicketKeys,
    metrics: Metrics,
    configured_at: Time,
}

/// The state of each part of the supervisor that outlives its process.
pub struct Parts {
    pub config: ConfigState,
    pub discovered: Discovered,
    pub workers: WorkersState,
    pub upgrades: Upgrades,
    pub metrics: Metrics,
}

/// Everything that a supervisor starts from.
pub struct Inherited {
    pub parts: Parts,
    pub sockets: Sockets,
    pub processes: Vec<Process>,
}

impl Handoff {
    /// Reads the handoff, and takes ownership of the descriptors that it lists.
    pub fn inherit() -> Result<Inherited> {
        let handoff = Self::read()?;
        let mut sockets = Sockets::default();
        for (name, descriptor) in handoff.sockets {
            sockets.insert_inherited(name, sys::inherit(descriptor)?);
        }
        let mut processes = Vec::new();
        for (descriptor, info) in handoff.workers {
            processes.push(Process::new(Channel::new(sys::inherit(descriptor)?)?, info));
        }
        Ok(Inherited {
            parts: handoff.state.into(),
            sockets,
            processes,
        })
    }

    /// Prints [`CAN_RESUME`] if this release can read the handoff and its config, or else why not.
    pub fn print_check_result() {
        let check = || {
            let state = Self::read()?.state;
            Config::read_settings_lenient(&state.published.config)?;
            // Otherwise the new supervisor would find the upgrade unfinished, and start it again.
            let own = Release::of(File::open(OWN_BINARY)?)?;
            ensure!(
                state.attempt.is_none_or(|it| it.upgrade.release == own),
                "the staged file is not the proxy itself, but starts it"
            );
            anyhow::Ok(())
        };
        match check() {
            Ok(()) => println!("{CAN_RESUME}"),
            Err(cause) => println!("{cause:#}"),
        }
    }

    fn read() -> Result<Self> {
        let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        serde_json::from_slice(&read_whole(&input)?)
            .context("cannot read the previous supervisor's state")
    }
}

impl From<Parts> for HandoffState {
    fn from(parts: Parts) -> Self {
        Self {
            boot_release: parts.upgrades.boot_release,
            published: parts.config.published,
            config_error: parts.config.error,
            discovered: parts.discovered,
            trusted_from: parts.config.trusted_from,
            has_started: parts.upgrades.has_started,
            slots: parts.workers.slots,
            attempt: parts.upgrades.latest,
            last_crash: parts.workers.last_crash,
            ticket_keys: parts.workers.ticket_keys,
            metrics: parts.metrics,
            configured_at: parts.config.changed_at,
        }
    }
}

impl From<HandoffState> for Parts {
    fn from(state: HandoffState) -> Self {
        Self {
            config: ConfigState {
                published: state.published,
                error: state.config_error,
                trusted_from: state.trusted_from,
                changed_at: state.configured_at,
            },
            discovered: state.discovered,
            workers: WorkersState {
                slots: state.slots,
                last_crash: state.last_crash,
                ticket_keys: state.ticket_keys,
            },
            upgrades: Upgrades {
                boot_release: state.boot_release,
                has_started: state.has_started,
                latest: state.attempt,
                probation: None,
            },
            metrics: state.metrics,
        }
    }
}
