//! `rota-operator run`: watches the cluster, renders every fleet, and hands each result to the task that applies it.
//!
//! Rendering never waits for a write, so a slow API server or a backlog of statuses does not delay a config.

mod authorities;
mod health;
mod verdicts;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::JoinSet;

use crate::findings::Ledger;
use crate::fleet::{self, Context};
use crate::link::Authority;
use crate::render::{self, Inputs, Verdicts};
use authorities::Authorities;

#[derive(clap::Args)]
pub struct Options {
    /// The namespace of the fleets' pods
    #[arg(long, env = "ROTA_NAMESPACE")]
    namespace: String,
    /// The image of a fleet that names none
    #[arg(long, env = "ROTA_PROXY_IMAGE", value_name = "IMAGE")]
    proxy_image: String,
    /// The port of /healthz and /readyz
    #[arg(long, default_value_t = 8081, value_name = "PORT")]
    health_port: u16,
}

/// Runs until SIGTERM or SIGINT. It may be stopped at any point, since it keeps no progress of its own.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = control(options) => result,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    }
}

async fn control(Options { namespace, proxy_image, health_port }: Options) -> anyhow::Result<()> {
    let mut tasks = JoinSet::new();
    let readiness = health::serve(health_port, &mut tasks).await?;
    let client = Client::try_default().await.context("cannot find the cluster")?;
    let authority = Authority::load(client.clone(), &namespace).await?;
    let (inputs, owned) = watch::start(&client, &namespace, &mut tasks).await;
    let authorities = Authorities::start(client.clone(), inputs.clone()).await;
    tracing::info!(namespace, "every first list is complete");
    readiness.set();

    let verdicts = Sender::new(Arc::default());
    let (pools, findings) = (Arc::new(Ledger::default()), Sender::new(None));
    tasks.spawn(verdicts::report(client.clone(), verdicts.subscribe(), findings.subscribe()));
    tasks.spawn(pools.clone().publish(findings));
    let context = Arc::new(Context { client, namespace, default_image: proxy_image, authority, owned, pools });
    tokio::select! {
        result = publish(context, inputs.subscribe(), authorities, verdicts) => result,
        ended = tasks.join_next() => bail!("a task that should run for ever ended: {ended:?}"),
    }
}

/// Renders whenever an input changes. Changes that arrive meanwhile are taken together.
async fn publish(
    context: Arc<Context>,
    mut inputs: Receiver<Inputs>,
    mut authorities: Authorities,
    verdicts: Sender<Arc<Verdicts>>,
) -> anyhow::Result<()> {
    let mut fleets = BTreeMap::<String, fleet::Handle>::new();
    let mut tasks = JoinSet::new();
    loop {
        let running = |name: &str, uid: &str| match fleets.get(uid) {
            Some(fleet) => fleet.config(),
            None => context.saved_config(name),
        };
        let rendering = authorities.when_read(&mut inputs, |inputs| render::render(inputs, running)).await;
        let mut before = std::mem::take(&mut fleets);
        for (name, rendered) in rendering.fleets {
            let uid = rendered.source.uid.clone();
            let fleet = match before.remove(&uid) {
                Some(fleet) => fleet.update(rendered),
                None => fleet::Handle::start(context.clone(), name, rendered, &mut tasks),
            };
            fleets.insert(uid, fleet);
        }
        drop(before);
        verdicts.send_replace(Arc::new(rendering.verdicts));
        tokio::select! {
            changed = inputs.changed() => changed?,
            Some(ended) = tasks.join_next() => ended.context("a fleet's task failed")?,
        }
    }
}
