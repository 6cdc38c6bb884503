//! Runs the rollout's planner, and checks that the cluster would admit the pods that it plans.
//!
//! Nothing here changes the cluster. The only requests are a dry run and a list of quotas.

use std::sync::Arc;

use serde_json::Value;
use tracing::debug;

use super::{Fetched, Reconciler};
use crate::fleet::Owner;
use crate::fleet::daemon_set::{self, TemplateSettings};
use crate::fleet::owned::Revision;
use crate::fleet::status::StatusBuilder;
use crate::resources::{FleetSpec, Observation, Problem, Reason, RolloutSpec, Strategy};
use crate::rollout::{self, FleetPods, NO_NODES, Node, Plan, PlanInput, ProxyPod, Step, Version};

/// What one pass will do.
pub(super) struct Decision {
    pub plan: Plan,
    pub templates: Templates,
    /// Why the cluster would refuse the new pods.
    refusal: Option<Problem>,
    /// The pods that were upgraded in place, each with the revision label that it should get.
    pub relabel: Vec<(Arc<ProxyPod>, String)>,
    /// Whether the DaemonSet has the planned template, and counts every pod as up to date.
    pub is_daemon_set_up_to_date: bool,
}

impl Decision {
    /// Returns what holds the rollout up, with the most basic cause first.
    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.refusal.iter().chain(&self.plan.blocker).cloned()
    }

    pub fn proven_settings(&self) -> Option<&TemplateSettings> {
        let proven = self.plan.state.proven.as_ref()?;
        Some(self.templates.settings_of(proven))
    }
}

/// Builds the DaemonSet for the target or the proven version. A [`Version`] has only a digest of
/// its settings, so both sets of settings are kept here.
pub(super) struct Templates {
    target: TemplateSettings,
    target_digest: String,
    proven: TemplateSettings,
    pub grace_seconds: u32,
    has_boot_parts: bool,
}

impl Templates {
    fn new(
        spec: &FleetSpec,
        policy: &RolloutSpec,
        proven: Option<&TemplateSettings>,
        has_boot_parts: bool,
    ) -> Self {
        let target = TemplateSettings::of(spec);
        Self {
            target_digest: target.digest(),
            proven: proven.unwrap_or(&target).clone(),
            target,
            grace_seconds: daemon_set::grace_seconds(spec, policy),
            has_boot_parts,
        }
    }

    pub fn settings_of(&self, version: &Version) -> &TemplateSettings {
        if version.settings == self.target_digest {
            &self.target
        } else {
            &self.proven
        }
    }

    pub fn daemon_set(&self, owner: &Owner, version: &Version) -> Value {
        let settings = self.settings_of(version);
        let mut daemon_set = daemon_set::build(owner, settings, &version.image, self.grace_seconds);
        if self.has_boot_parts {
            daemon_set::mount_boot_parts(&mut daemon_set, owner, settings);
        }
        daemon_set
    }
}

impl Reconciler {
    /// Plans the next steps. `status` has the rollout's state from the previous pass.
    pub(super) async fn decide(
        &mut self,
        fetched: &Fetched,
        spec: &FleetSpec,
        policy: &RolloutSpec,
        status: &StatusBuilder<'_>,
        seen: Observation,
    ) -> Decision {
        let has_boot_parts = fetched.objects.boot_parts.exist();
        let templates = Templates::new(
            spec,
            policy,
            status.proven_settings.as_ref(),
            has_boot_parts,
        );
        let image = spec.image.as_ref().unwrap_or(&self.context.default_image);
        let target = Version {
            image: image.clone(),
            settings: templates.target_digest.clone(),
        };
        let mut state = status.state.clone();
        // A rollback cannot return to settings that cannot be read from the status.
        if status.proven_settings.is_none()
            && let Some(proven) = &mut state.proven
        {
            proven.settings = target.settings.clone();
        }
        let run_planner = |this: &Self, are_pods_refused| {
            rollout::plan(&PlanInput {
                target: &target,
                generation: seen.generation,
                paused: spec.paused,
                shutdown_delay: spec.shutdown_delay.get(),
                policy,
                pods: fetched.pods(),
                has_node_count: fetched.objects.has_node_count(),
                is_template_observed: fetched.objects.is_template_observed(),
                are_pods_refused,
                state: &state,
                canary_traffic: &this.canary_traffic,
                fleet_traffic: &this.fleet_traffic,
                now: seen.now,
                watching_since: this.watching_since,
            })
        };

        let mut plan = run_planner(self, false);
        let refusal = self
            .check_new_pods(fetched, policy, &templates, &plan)
            .await;
        if let Some(refusal) = &refusal {
            debug!(reason = refusal.message, "planning again without new pods");
            // A change that is refused before it has started may wait without a deadline.
            if !fetched.template.matches(&plan.template) {
                self.watching_since = seen.now;
            }
            plan = run_planner(self, true);
        }

        let revision = current_revision(fetched, &plan);
        let relabel = revision
            .map(|revision| pods_to_relabel(fetched.pods(), revision))
            .unwrap_or_default();
        Decision {
            is_daemon_set_up_to_date: revision.is_some()
                && relabel.is_empty()
                && fetched.objects.counts_all_as_updated(),
            plan,
            templates,
            refusal,
            relabel,
        }
    }

    /// Returns why the pods that the plan needs could not be created, if it needs any.
    async fn check_new_pods(
        &mut self,
        fetched: &Fetched,
        policy: &RolloutSpec,
        templates: &Templates,
        plan: &Plan,
    ) -> Option<Problem> {
        let live = fetched.objects.daemon_set.as_deref()?;
        let pods = fetched.pods();
        let replaced = pods_to_replace(pods, plan, policy);
        if !fetched.objects.has_node_count() || (replaced.is_empty() && !pods.has_missing_pod()) {
            return None;
        }
        // Even with `OnDelete`, a DaemonSet at once deletes the pods of all nodes that its new
        // template does not select.
        if !pods.template.matches(&plan.template)
            && !self.has_node_for(templates.settings_of(&plan.template))
        {
            let message = format!("{NO_NODES}, so the pods stay as they are");
            return Some(Problem::new(Reason::NoNodes, message));
        }
        let desired = templates.daemon_set(&self.owner, &plan.template);
        self.admission
            .check(&desired, &live.metadata, &replaced, pods.has_missing_pod())
            .await
    }

    fn has_node_for(&self, settings: &TemplateSettings) -> bool {
        let owned = self.owned.borrow();
        owned.nodes.values().any(|node| node.fits(&settings.pod))
    }
}

/// Returns the pods that the rollout will delete, in this pass or a later one.
fn pods_to_replace<'a>(
    pods: FleetPods<'a>,
    plan: &Plan,
    policy: &RolloutSpec,
) -> Vec<&'a ProxyPod> {
    let image = &plan.template.image;
    let lacks_image = |node: &Node| {
        node.pod.annotations.image != *image && node.is_healthy() && !node.runs(image)
    };
    let is_replaced = |index: usize, node: &Node| {
        !node.has_settings(&plan.template, pods.template)
            || (policy.strategy == Strategy::ReplacePod && lacks_image(node))
            || plan.steps.contains(&(index, Step::Replace))
    };
    pods.nodes
        .iter()
        .enumerate()
        .filter(|(index, node)| node.is_live() && is_replaced(*index, node))
        .map(|(_, node)| &*node.pod)
        .collect()
}

/// Returns the DaemonSet's latest ControllerRevision, if it is for the planned template.
fn current_revision<'a>(fetched: &'a Fetched, plan: &Plan) -> Option<&'a Revision> {
    let latest = fetched.objects.latest_revision.as_deref()?;
    let is_current = fetched.objects.is_template_observed()
        && latest.annotations == fetched.template
        && fetched.template.matches(&plan.template);
    is_current.then_some(latest)
}

/// Returns the pods that run what a new pod of `revision` would, but are labelled with an older
/// revision. Each comes with the label that it should have.
fn pods_to_relabel(pods: FleetPods, revision: &Revision) -> Vec<(Arc<ProxyPod>, String)> {
    pods.live()
        .filter(|node| !node.is_outdated(pods.template) && node.runs(&revision.annotations.image))
        .filter(|node| node.pod.revision != revision.hash)
        .map(|node| (node.pod.clone(), revision.hash.clone()))
        .collect()
}
