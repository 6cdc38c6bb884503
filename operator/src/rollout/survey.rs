//! Where every node stands against one goal, and what follows from that for the fleet.

use rota_protocol::control::{Upgrade, UpgradePhase};

use super::node::Need;
use super::{Goal, Node, Situation, Step, deadline};
use crate::resources::{Phase, Problem, Reason, Rollout};

pub struct Survey<'a> {
    situation: &'a Situation<'a>,
    phase: Phase,
    goal: Goal,
    has_proven_image: bool,
    on_trial: bool,
    overdue: bool,
    /// The nodes that the rollout has yet to finish with. Terminating pods are not among them.
    pending: Vec<Pending<'a>>,
}

struct Pending<'a> {
    position: usize,
    node: &'a Node,
    need: Need,
    /// It already counts against the budget.
    begun: bool,
    was_active: bool,
    /// It is silent, and the image that failed may be the cause.
    stranded: bool,
}

impl<'a> Survey<'a> {
    pub fn new(situation: &'a Situation, rollout: &Rollout, proven: Option<&str>) -> Self {
        let goal = match proven.filter(|_| rollout.phase.has_failed()) {
            Some(proven) => Goal { image: proven.to_owned(), attempt: format!("{}-back", rollout.id) },
            None => Goal { image: situation.target.to_owned(), attempt: rollout.id.clone() },
        };
        let mut survey = Self {
            situation,
            phase: rollout.phase,
            has_proven_image: proven.is_some(),
            on_trial: proven.is_some_and(|proven| proven != goal.image),
            overdue: deadline::has_passed(situation, rollout, &goal),
            goal,
            pending: Vec::new(),
        };
        let staying = situation.fleet.nodes.iter().enumerate().filter(|(_, node)| !node.pod.terminating);
        survey.pending = staying.filter_map(|(position, node)| survey.examine(position, node, rollout)).collect();
        survey
    }

    fn examine(&self, position: usize, node: &'a Node, rollout: &Rollout) -> Option<Pending<'a>> {
        let was_active = rollout.is_active_on(node.name());
        let reached = node.has_begun(&self.goal) || (self.on_trial && was_active);
        let crashed = (reached || node.runs(&self.goal.image)) && node.pod.restarted >= Some(rollout.start_time.0);
        // A node that was reached and is no longer active has been upgraded. A full list may just have left it out.
        let was_finished = !was_active && rollout.active_nodes.len() < Rollout::MAX_ACTIVE_NODES;
        let begun = reached && !(self.on_trial && was_finished && node.seems_down());
        let stranded = self.is_stranded(node, rollout);
        let need = match node.need(&self.goal) {
            _ if node.is_outdated(self.situation.fleet.template) => Need::NewPod,
            _ if !self.has_proven_image && node.pod.stamp.image != self.goal.image => Need::NewPod,
            _ if self.on_trial && crashed => Need::Failed("its container restarted".into()),
            // The last resort, where the template has the very image that the pod cannot get to.
            Need::Failed(_) if !self.on_trial => Need::NewPod,
            Need::Contact if !self.on_trial && self.overdue && begun && !node.pod.ready => Need::NewPod,
            Need::Contact if stranded && self.overdue => Need::NewPod,
            Need::Contact if stranded => Need::Contact,
            // A node that is down anyway is passed over. It catches up when it is back.
            Need::Contact if self.phase.has_ended() || !(begun || node.pod.ready) => return None,
            Need::Nothing if !(self.on_trial && begun) || node.is_healthy() => return None,
            need => need,
        };
        Some(Pending { position, node, need, begun, was_active, stranded })
    }

    fn is_stranded(&self, node: &Node, rollout: &Rollout) -> bool {
        let failed = Goal { image: rollout.target_image.clone(), attempt: rollout.id.clone() };
        // An earlier attempt may have staged the image. A pod that has never been staged is a new one.
        let had_it =
            node.staging(&failed).is_some() || (rollout.is_active_on(node.name()) && !node.pod.ephemeral.is_empty());
        self.phase == Phase::RollingBack && node.report.status().is_none() && had_it
    }

    /// What the nodes that are being upgraded have yet to do, unless one of them is silent. Outside a trial, which
    /// passes them over, each node that has yet to serve is a step too.
    pub fn steps_left(&self) -> Option<u32> {
        let active = self.pending.iter().filter(|pending| pending.begun || pending.was_active);
        let upgrading = active.map(|pending| pending.node.steps_left(&self.goal)).sum::<Option<u32>>()?;
        Some(upgrading + if self.on_trial { 0 } else { self.situation.fleet.unavailable() })
    }

    fn replacements(&self) -> impl Iterator<Item = &Pending<'a>> {
        self.pending.iter().filter(|pending| pending.need == Need::NewPod)
    }

    fn is_paused(&self) -> bool {
        self.situation.paused && self.phase != Phase::RollingBack
    }

    /// Why the image on trial has failed, if it has.
    pub fn failure(&self) -> Option<String> {
        let failed = self.pending.iter().find_map(|Pending { node, need, .. }| match need {
            Need::CannotStage(why) => Some(format!("could not be staged on {}: {why}", node.name())),
            Need::Failed(why) => Some(format!("failed on {}: {why}", node.name())),
            _ => None,
        });
        // While new pods are awaited, the image is not what holds things up.
        let is_late = self.overdue && !self.is_paused() && self.replacements().next().is_none();
        let late = self.pending.first().filter(|_| is_late).map(|_| self.lateness());
        failed.or(late).filter(|_| self.on_trial).map(|why| format!("{} {why}", self.goal.image))
    }

    fn lateness(&self) -> String {
        let slowest = self.pending.iter().find(|pending| pending.begun).or(self.pending.first());
        let why = match (slowest, self.situation.fleet.shortfall()) {
            (Some(Pending { need: Need::NewPod, .. }) | None, Some(shortfall)) => shortfall.message,
            (Some(Pending { node, need: Need::Staging, .. }), _) => {
                format!("{}: it is still being staged", node.name())
            }
            (Some(Pending { node, .. }), _) => format!("{}: {}", node.name(), node.ailment()),
            (None, None) => "no pod has run it".into(),
        };
        format!("made no progress for {}: {why}", self.situation.policy.progress_deadline)
    }

    /// What to do now, and the nodes that are then being updated.
    pub fn steps(&self) -> (Vec<(usize, Step)>, Vec<String>) {
        let budget = self.situation.policy.nodes.max_concurrent.of(self.situation.fleet.desired);
        // New pods come first, since they may bring what the image needs, such as a pull secret. A rollback does not
        // wait for them.
        let in_place = self.pending.iter().filter(|pending| pending.need != Need::NewPod);
        let (mut active, waiting): (Vec<_>, Vec<_>) = in_place.partition(|pending| pending.begun);
        let pods_come_first = self.replacements().next().is_some() || !self.situation.template_has_settings;
        if !self.is_paused() && (self.phase == Phase::RollingBack || !pods_come_first) {
            let room = budget.saturating_sub(active.len());
            active.extend(waiting.into_iter().filter(|pending| pending.need != Need::Contact).take(room));
        }
        let mut steps: Vec<_> =
            active.iter().filter_map(|pending| Some((pending.position, self.step(pending)?))).collect();
        let mut names: Vec<_> = active.iter().map(|pending| pending.node.name()).collect();
        for pending in self.due_replacements(budget.saturating_sub(active.len())) {
            steps.push((pending.position, Step::Replace));
            names.push(pending.node.name());
        }
        // The status is all that remembers that they were active.
        names.extend(self.pending.iter().filter(|pending| pending.stranded).map(|pending| pending.node.name()));
        let leaving = self.situation.fleet.nodes.iter().filter(|node| node.pod.terminating && !self.phase.has_ended());
        names.extend(leaving.map(Node::name));
        names.sort_unstable();
        names.dedup();
        (steps, names.into_iter().map(str::to_owned).collect())
    }

    fn step(&self, pending: &Pending) -> Option<Step> {
        let Goal { image, attempt } = &self.goal;
        match &pending.need {
            _ if self.is_paused() => {
                let moving =
                    pending.node.upgrade_in_flight().filter(|upgrade| upgrade.phase == UpgradePhase::Progressing)?;
                Some(Step::Upgrade(Upgrade {
                    id: moving.id.clone(),
                    release: moving.release.clone(),
                    hold_after: Some(0),
                }))
            }
            Need::Stage => Some(Step::Stage {
                container: self.goal.staging_container(),
                image: image.clone(),
                attempt: attempt.clone(),
            }),
            Need::Upgrade(release) => {
                Some(Step::Upgrade(Upgrade { id: attempt.clone(), release: release.clone(), hold_after: None }))
            }
            _ => None,
        }
    }

    /// A pod that does not serve costs nothing to replace. Any node that does not serve uses up the budget, and a
    /// new pod that cannot start stops the rest.
    fn due_replacements(&self, budget: usize) -> Vec<&Pending<'a>> {
        if self.is_paused() || !self.situation.may_replace {
            return Vec::new();
        }
        let (serving, mut due): (Vec<_>, Vec<_>) = self.replacements().partition(|pending| pending.node.is_available());
        if self.failing_pod().is_none() {
            let unavailable = self.situation.fleet.unavailable() as usize;
            due.extend(serving.into_iter().take(budget.saturating_sub(unavailable)));
        }
        due
    }

    /// A pod that cannot start, and that is not about to be replaced.
    fn failing_pod(&self) -> Option<&Node> {
        let is_leaving =
            |node: &Node| node.pod.terminating || self.replacements().any(|other| other.node.pod.uid == node.pod.uid);
        self.situation.fleet.nodes.iter().find(|node| node.pod.failure.is_some() && !is_leaving(node))
    }

    pub fn next_phase(&self) -> Phase {
        let fleet = self.situation.fleet;
        let is_idle = self.pending.is_empty();
        let is_done = match self.phase {
            Phase::RollingBack if !is_idle => return Phase::RollingBack,
            Phase::RollingBack | Phase::RolledBack => return Phase::RolledBack,
            _ if !is_idle || !self.situation.template_has_settings => false,
            _ if self.on_trial => fleet.nodes.iter().any(|node| node.is_healthy() && node.runs(&self.goal.image)),
            Phase::Complete => true,
            _ => self.has_proven_image && fleet.shortfall().is_none(),
        };
        match (is_done, self.situation.paused) {
            (true, _) => Phase::Complete,
            (false, true) => Phase::Paused,
            (false, false) => Phase::Progressing,
        }
    }

    /// What keeps the rollout from going on, where there is nothing to roll back.
    pub fn obstacle(&self) -> Option<Problem> {
        let unstaged = self.pending.iter().find_map(|Pending { node, need, .. }| match need {
            Need::CannotStage(why) => {
                Some(format!("{} could not be staged on {}: {why}", self.goal.image, node.name()))
            }
            _ => None,
        });
        // A pod that the image on trial broke is the rollback's to mend.
        let failing =
            self.failing_pod().filter(|_| self.situation.template_has_settings && self.phase != Phase::RollingBack);
        let late = self.overdue && matches!(self.next_phase(), Phase::Progressing | Phase::RollingBack);
        (unstaged.map(|message| Problem::new(Reason::StagingFailed, message)))
            .or_else(|| {
                failing.map(|node| Problem::new(Reason::PodFailing, format!("{}: {}", node.name(), node.ailment())))
            })
            .or_else(|| {
                late.then(|| Problem::new(Reason::ProgressDeadlineExceeded, format!("the rollout {}", self.lateness())))
            })
    }

    pub fn describe(&self, phase: Phase, active_nodes: &[String]) -> String {
        let (image, nodes) = (&self.goal.image, active_nodes.join(", "));
        match phase {
            Phase::Complete => format!("{image} is rolled out"),
            Phase::Paused => "paused: set spec.paused to false to go on".into(),
            _ if !self.situation.template_has_settings => "waiting for the DaemonSet".into(),
            _ if active_nodes.is_empty() => match (self.situation.fleet.shortfall(), self.pending.first()) {
                (Some(shortfall), _) => shortfall.message,
                (None, Some(Pending { node, need: Need::Contact, .. })) => {
                    format!("{}: {}", node.name(), node.ailment())
                }
                (None, _) => "waiting for pods".into(),
            },
            _ if self.pending.is_empty() || self.replacements().next().is_some() => {
                format!("replacing the pod on {nodes}")
            }
            _ => format!("upgrading {nodes} to {image}"),
        }
    }
}
