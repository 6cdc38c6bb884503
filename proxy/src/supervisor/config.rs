//! How a config gets in, from a file or from the operator, and on to the workers. A refused one changes nothing.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rota_protocol::config::Config;
use rota_protocol::control::{EndpointChange, Published};
use rota_protocol::pod;
use tracing::{error, info, warn};

use super::api::Refusal;
use super::scout::News;
use super::slots::Time;
use super::{Source, Supervisor, file, now};
use crate::link::{Order, Packet};
use crate::memory::Frugal;
use crate::pool::Findings;

/// Changes that follow each other within this time are saved together.
const SAVE_DELAY: Duration = Duration::from_millis(500);

/// The first of `paths` that holds a packed config that this release can serve.
pub fn read_packed(paths: &[PathBuf]) -> Result<Published> {
    let read = |path| {
        let published = pod::unpack(&fs::read(path)?)?;
        Config::salvage_with(&published.config, &mut drop)?;
        anyhow::Ok(published)
    };
    let mut causes = Vec::new();
    let found = paths
        .iter()
        .find_map(|path| read(path).map_err(|cause| causes.push(format!("{}: {cause}", path.display()))).ok());
    found.with_context(|| format!("there is no config to start with ({})", causes.join("; ")))
}

impl Supervisor {
    pub(super) fn reload(&mut self) {
        let Source::File(path) = &self.options.source else { return };
        if let Err(cause) = file::read(path).and_then(|published| self.apply(published)) {
            self.note_refusal(&cause);
        }
    }

    pub(super) fn publish(&mut self, published: Published) -> Result<(), Refusal> {
        self.apply(published).inspect_err(|cause| self.note_refusal(cause))?;
        self.note_change();
        Ok(())
    }

    pub(super) fn change_endpoints(&mut self, change: EndpointChange) -> Result<(), Refusal> {
        if change.base != self.memory.published.revision {
            return Err(Refusal::Conflict);
        }
        let order = Packet::new(&Order::ChangeEndpoints(Cow::Borrowed(&change)), Vec::new());
        let order = order.context("cannot pass the change on")?;
        self.memory.published.config.set_endpoints(&change.endpoints).context("cannot note the change")?;
        self.broadcast(&order);
        self.config.endpoints.extend(change.lists());
        let before = self.memory.findings.clone();
        self.scout.follow(&self.config, &mut self.memory.findings);
        self.share_findings(&before);
        self.memory.published.revision = change.revision;
        self.note_change();
        Ok(())
    }

    fn apply(&mut self, published: Published) -> Result<()> {
        ensure!(self.stop_at.is_none_or(|time| now() < time), "the proxy is shutting down");
        let _frugal = Frugal::begin();
        self.adopt_settings(&published)?;
        info!(revision = published.revision, "took a new config");
        (self.memory.published, self.memory.config_error) = (published, None);
        self.broadcast(&self.configure_order()?);
        Ok(())
    }

    /// Takes what concerns the supervisor itself: the ports, the CPU plan, and what there is to find out.
    pub(super) fn adopt_settings(&mut self, published: &Published) -> Result<()> {
        let (config, _) = Config::salvage_with(&published.config, &mut drop)?;
        let ports: Vec<_> = config.listeners.iter().map(|listener| listener.port.into()).collect();
        self.sockets.set_listeners(self.options.bind, &ports)?;
        self.config = Config { certificates: Default::default(), ..config };
        self.plan_cpus();
        (self.memory.findings.slots, self.memory.findings.own) = (self.count_slots(), self.sockets.addresses());
        self.scout.follow(&self.config, &mut self.memory.findings);
        Ok(())
    }

    pub(super) fn configure_order(&self) -> io::Result<Packet> {
        let (ports, sockets) = self.sockets.listeners().unzip();
        let (published, findings) = (Cow::Borrowed(&self.memory.published), Cow::Borrowed(&self.memory.findings));
        Packet::new(&Order::Configure { published, findings, ports }, sockets)
    }

    /// A slot that is going away keeps its share of each limit for as long as it has a worker.
    fn count_slots(&self) -> u32 {
        self.memory.slots.workers().iter().map(|worker| worker.slot + 1).fold(self.plan.places.len(), usize::max) as u32
    }

    pub(super) fn recount_slots(&mut self) {
        let before = self.memory.findings.clone();
        self.memory.findings.slots = self.count_slots();
        self.share_findings(&before);
    }

    pub(super) fn on_news(&mut self, first: News) {
        let before = self.memory.findings.clone();
        let all = std::iter::once(first).chain(std::iter::from_fn(|| self.scout.news.try_recv().ok()));
        if all.map(|news| news.apply(&mut self.memory.findings)).fold(false, |any, changed| any | changed) {
            self.scout.follow(&self.config, &mut self.memory.findings);
            self.share_findings(&before);
        }
    }

    /// Tells the workers, if the findings are no longer what they were `before`.
    pub(super) fn share_findings(&mut self, before: &Findings) {
        if self.memory.findings != *before {
            match Packet::new(&Order::Findings(Cow::Borrowed(&self.memory.findings)), Vec::new()) {
                Ok(order) => self.broadcast(&order),
                Err(cause) => error!("cannot tell the workers of a change in DNS or health: {cause}"),
            }
        }
    }

    fn note_refusal(&mut self, cause: &anyhow::Error) {
        error!("refused a config, and kept the last good one: {cause:#}");
        self.memory.config_error = Some(format!("{cause:#}"));
    }

    /// The operator has spoken.
    fn note_change(&mut self) {
        self.memory.trusted_from = Time::ZERO;
        if matches!(self.options.source, Source::Pod(_)) {
            self.save_at.get_or_insert(now() + SAVE_DELAY);
        }
    }

    pub(super) fn save_config(&self) {
        let packed = pod::pack(&self.memory.published).map_err(Into::into);
        if let Err(cause) = packed.and_then(|packed| self.state.replace(&self.state.saved_config(), &packed)) {
            warn!("a restart may come back with an older config: {cause:#}");
        }
    }
}
