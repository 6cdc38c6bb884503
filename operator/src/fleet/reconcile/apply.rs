//! Carries out a [`Decision`]: writes the fleet's objects, and takes the rollout's steps.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;
use tracing::debug;

use super::decide::Decision;
use super::{Fetched, Reconciler};
use crate::fleet::boot_config::Readers;
use crate::fleet::{refused_config, service};
use crate::resources::{FleetSpec, Problem};
use crate::rollout::{CanaryPoll, CanaryTraffic, FleetPoll, FleetTraffic};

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
            .apply(&self.context, &desired, live.daemon_set.as_deref())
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
            .apply_or_delete(&self.context, desired, live.service.as_deref())
            .await;
        let desired = service::egress(&self.owner, spec);
        let egress = self
            .egress_service
            .apply_or_delete(&self.context, desired, live.egress_service.as_deref())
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
        self.poll_canary(plan.canary_poll).await;
        self.poll_fleet(plan.fleet_poll).await;

        let settings = decision.templates.settings_of(&plan.template);
        let grace_seconds = decision.templates.grace_seconds;
        for (index, step) in plan.steps {
            let node = &fetched.nodes[index];
            self.links
                .take_step(step, node, settings, grace_seconds)
                .await?;
        }
        for (pod, revision) in &decision.relabel {
            self.links.relabel(pod, revision).await?;
        }
        Ok(())
    }

    async fn poll_canary(&mut self, poll: Option<CanaryPoll>) {
        let Some(poll) = poll else {
            self.canary_traffic = CanaryTraffic::default();
            return;
        };
        if self.last_canary_poll.elapsed() >= MIN_CANARY_POLL_INTERVAL {
            let uids = poll.pods.iter().map(|pod| pod.uid.as_str()).collect();
            let reports = self.links.read_traffic(uids).await;
            self.canary_traffic.add(&poll, reports, Timestamp::now());
            self.last_canary_poll = Instant::now();
        }
    }

    async fn poll_fleet(&mut self, poll: Option<FleetPoll>) {
        let Some(poll) = poll else {
            self.fleet_traffic = FleetTraffic::default();
            return;
        };
        if self.fleet_traffic.is_time_to_poll(&poll, Timestamp::now()) {
            let uids = poll.pods.iter().map(|pod| pod.uid.as_str()).collect();
            let reports = self.links.read_traffic(uids).await;
            self.fleet_traffic.add(&poll, reports, Timestamp::now());
        }
    }
}
