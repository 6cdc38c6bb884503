//! The supervisor's HTTP API. Each port offers a part of it, and turns requests into [`Command`]s
//! for the main loop.
//!
//! | Socket | Access |
//! |---|---|
//! | `control.sock` in the state folder | everything |
//! | a pod's control port, with mutual TLS | everything |
//! | the admin address | everything that changes nothing |
//! | a pod's metrics port | probes and metrics |

mod command;
mod routes;
mod server;
mod tls;

use std::fs::{self, Permissions};
use std::future::ready;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

pub use self::command::{Command, Refusal, Reply};
use self::routes::{Access, Router};
use self::server::serve;
use super::options::Options;
use super::sockets::{Sockets, listen};
use crate::os::state::StateDir;

/// The main loop's end of the API.
pub struct Api {
    commands: mpsc::Receiver<Command>,
}

impl Api {
    /// Starts a task for each of the API's sockets, and opens those that were not inherited.
    pub fn open(options: &Options, state_dir: &StateDir, sockets: &mut Sockets) -> Result<Self> {
        let (sender, commands) = mpsc::channel(16);
        let router = |access| Router::new(sender.clone(), access);

        let local = sockets.get_or_open("local", || bind_control_socket(state_dir))?;
        let local = UnixListener::from_std(local.into())?;
        let accept = async move || Ok(ready(Ok(local.accept().await?.0)));
        spawn_local(serve(router(Access::Write), accept));

        if let Some(address) = options.admin {
            let admin = open_port(sockets, "admin", Some(address.ip()), address.port())?;
            serve_cleartext(router(Access::Read), admin);
        }
        if let Some(pod) = options.pod() {
            let metrics = open_port(sockets, "metrics", None, pod.metrics_port)?;
            serve_cleartext(router(Access::Health), metrics);
            let control = open_port(sockets, "control", None, pod.control_port)?;
            let accept = async move || Ok(tls::handshake(control.accept().await?.0));
            spawn_local(serve(router(Access::Write).for_operator(), accept));
        }
        Ok(Self { commands })
    }

    pub async fn next_command(&mut self) -> Option<Command> {
        self.commands.recv().await
    }
}

fn bind_control_socket(state_dir: &StateDir) -> Result<OwnedFd> {
    let path = state_dir.control_socket();
    let _ = fs::remove_file(&path);
    let socket =
        UnixListener::bind(&path).context("cannot create control.sock in the state folder")?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok(socket.into_std()?.into())
}

fn open_port(
    sockets: &mut Sockets,
    name: &str,
    address: Option<IpAddr>,
    port: u16,
) -> Result<TcpListener> {
    let socket = sockets.get_or_open(name, || listen(address, port))?;
    Ok(TcpListener::from_std(socket.into())?)
}

fn serve_cleartext(router: Router, listener: TcpListener) {
    let accept = async move || Ok(ready(Ok(listener.accept().await?.0)));
    spawn_local(serve(router, accept));
}
