//! Carries out a [`Decision`]: writes the fleet's objects, and takes the rollout's steps.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;
use tracing::debug;

use super::decide::Decision;
use super::{Fetched, Reconciler};
use crate::fleet::boot_config::Readers;
use crate::fleet::{refused_config, service};
use crate::link::Link;
use crate::resources::{FleetSpec, Problem};
use crate::rollout::{
    CanaryPoll, CanaryTraffic, Comparator, FleetPoll, FleetTraffic, MeasurementPoll,
};

const MIN_CANARY_POLL_INTERVAL: Duration = Duration::from_millis(500);

impl Reconciler {
    /// Applies the Secrets, the DaemonSet and the Services, and returns the first problem. The
    /// Secrets come first, since a pod cannot start without them.
    pub(super) async fn apply_objects(
        &mut self,
        fetched: &Fetched,
        spec: &FleetSpec,
        decision: &Decision,
    ) -> Result<(), Problem> {
        let live = &fetched.objects;
        let template = &decision.plan.template;
        self.tls_secret
            .sync(&self.context, &self.owner, live.tls_secret.as_deref())
            .await?;
        self.apply_boot_config(fetched, &template.image).await?;
        let desired = decision.templates.daemon_set(&self.owner, template);
        let daemon_set = self
            .daemon_set
            .apply(&self.context.api(), &desired, live.daemon_set.as_deref())
            .await;
        let services = self.apply_services(fetched, spec).await;
        daemon_set.and(services)
    }

    async fn apply_services(&mut self, fetched: &Fetched, spec: &FleetSpec) -> Result<(), Problem> {
        let live = &fetched.objects;
        let has_service = live.service.is_some() || live.egress_service.is_some();
        if has_service && refused_config::blocks_services(&fetched.nodes) {
            debug!("leaving the Services as they are, since pods refuse the config");
            return Ok(());
        }
        let desired = service::public(&self.owner, spec);
        let public = self
            .service
            .apply_or_delete(&self.context.api(), desired, live.service.as_deref())
            .await;
        let desired = service::egress(&self.owner, spec);
        let egress = self
            .egress_service
            .apply_or_delete(&self.context.api(), desired, live.egress_service.as_deref())
            .await;
        public.and(egress)
    }

    /// Saves the config in the boot Secret. `image` is the image that new pods start with.
    pub(super) async fn apply_boot_config(
        &mut self,
        fetched: &Fetched,
        image: &str,
    ) -> Result<(), Problem> {
        let Some(config) = &fetched.desired.config else {
            return Ok(());
        };
        let nodes = &fetched.nodes;
        let live = &fetched.objects;
        if live.boot_secret.is_some()
            && refused_config::blocks_boot_config(nodes, &fetched.template)
        {
            debug!("leaving the boot config as it is, since a pod refuses the config");
            return Ok(());
        }
        let readers = Readers { nodes, image };
        self.boot_config
            .sync(&self.context, &self.owner, live, config, readers)
            .await
    }

    pub(super) async fn take_steps(
        &mut self,
        fetched: &Fetched,
        decision: Decision,
    ) -> kube::Result<()> {
        let plan = decision.plan;
        // An old worker's counters must be read before a step replaces the worker.
        let has_polled_canary = self.poll_canary(plan.canary_poll).await;
        let has_polled_fleet = self.poll_fleet(plan.fleet_poll).await;
        match plan.measurement_poll {
            // The measurements explain errors, so they must be at least as recent as those.
            Some(poll) if has_polled_canary || has_polled_fleet => self.measure(&poll).await,
            Some(_) => {}
            None => self.comparator = Comparator::default(),
        }

        // A write that fails for one pod does not hold up those for the others.
        let mut result = Ok(());
        let links = &mut self.links;
        let templates = &decision.templates;
        for (index, step) in plan.steps {
            let node = &fetched.nodes[index];
            result = result.and(links.take_step(step, node, templates, &plan.template).await);
        }
        for (index, grace) in plan.finished {
            let seconds = templates.grace_seconds(grace);
            result = result.and(links.delete(&fetched.outgoing[index], seconds).await);
        }
        for (index, patch) in decision.metadata {
            result = result.and(links.patch_metadata(&fetched.nodes[index], patch).await);
        }
        result
    }

    /// Returns whether a poll was due.
    async fn poll_canary(&mut self, poll: Option<CanaryPoll>) -> bool {
        let Some(poll) = poll else {
            self.canary_traffic = CanaryTraffic::default();
            return false;
        };
        let is_due = self.last_canary_poll.elapsed() >= MIN_CANARY_POLL_INTERVAL;
        if is_due {
            let uids = poll.pods.iter().map(|pod| pod.uid.as_str()).collect();
            let reports = self.links.read(uids, Link::read_traffic).await;
            self.canary_traffic.add(&poll, reports, Timestamp::now());
            self.last_canary_poll = Instant::now();
        }
        is_due
    }

    /// Returns whether a poll was due.
    async fn poll_fleet(&mut self, poll: Option<FleetPoll>) -> bool {
        let Some(poll) = poll else {
            self.fleet_traffic = FleetTraffic::default();
            return false;
        };
        let is_due = self.fleet_traffic.is_time_to_poll(&poll, Timestamp::now());
        if is_due {
            let uids = poll.pods.iter().map(|pod| pod.uid.as_str()).collect();
            let reports = self.links.read(uids, Link::read_traffic).await;
            self.fleet_traffic.add(&poll, reports, Timestamp::now());
        }
        is_due
    }

    async fn measure(&mut self, poll: &MeasurementPoll) {
        let uids = poll.pods.iter().map(|pod| pod.uid.as_str()).collect();
        let reports = self.links.read(uids, Link::read_measurements).await;
        self.comparator.add(poll, reports, Timestamp::now());
    }
}
