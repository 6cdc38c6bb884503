//! Writes an Event for each significant change in a fleet's status.

use kube::Client;
use kube::runtime::events::EventType::{Normal, Warning};
use kube::runtime::events::{Event, EventType};

use crate::cluster::write_event;
use crate::fleet::Owner;
use crate::resources::{
    CanaryStage, Condition, FleetStatus, Key, Phase, ProxyFleet, Rollout, STALLED,
};

/// Writes the Events for the change from `old` to `new`. The status has the same information, so
/// a failed write is only logged.
pub async fn publish(client: &Client, owner: &Owner, old: &FleetStatus, new: &FleetStatus) {
    for event in events_between(old, new) {
        write_event::<ProxyFleet>(client, &Key::global(&owner.name), &owner.uid, event).await;
    }
}

fn events_between(old: &FleetStatus, new: &FleetStatus) -> Vec<Event> {
    let mut events = Vec::new();
    if let Some(rollout) = &new.rollout {
        let before = old.rollout.as_ref().filter(|old| old.id == rollout.id);
        events = rollout_events(before, rollout);
    }
    if let Some(condition) = stalled(new)
        && stalled(old).is_none_or(|old| old.reason != condition.reason)
        && events.iter().all(|event| event.reason != condition.reason)
    {
        events.push(event(Warning, &condition.reason, &condition.message));
    }
    events
}

/// Lists the Events of one rollout. `before` is its previous state, or None if it has just started.
fn rollout_events(before: Option<&Rollout>, rollout: &Rollout) -> Vec<Event> {
    let became = |test: fn(&Rollout) -> bool| test(rollout) && !before.is_some_and(test);
    let message = &rollout.message;
    let mut events = Vec::new();
    if before.is_none() {
        let note = format!("revision {}: {}", rollout.revision, rollout.target_image);
        events.push(event(Normal, "RolloutStarted", &note));
    }
    if became(|rollout| !rollout.not_resized.is_empty()) {
        let note = format!("replacing pods instead: {}", rollout.not_resized);
        events.push(event(Warning, "NotResized", &note));
    }
    if became(has_canary_soaked)
        && let Some(canary) = &rollout.canary
    {
        let note = format!("{}: {}", canary.nodes.join(", "), canary.verdict);
        events.push(event(Normal, "CanaryPassed", &note));
    }
    if became(|rollout| rollout.phase == Phase::RollingBack) || became(|rollout| rollout.failed) {
        events.push(event(Warning, "RolloutFailed", message));
    } else if became(|rollout| rollout.phase == Phase::Paused) {
        events.push(event(Normal, "RolloutPaused", message));
    } else if before.is_some() && became(|rollout| rollout.phase != Phase::Paused) {
        events.push(event(Normal, "RolloutResumed", message));
    }
    if became(|rollout| rollout.phase == Phase::Complete) {
        let note = match rollout.comparison.verdict.as_str() {
            "" => message.clone(),
            summary => format!("{message}: {summary}"),
        };
        events.push(event(Normal, "RolloutComplete", &note));
    }
    events
}

fn has_canary_soaked(rollout: &Rollout) -> bool {
    let canary = rollout.canary.as_ref();
    canary.is_some_and(|canary| canary.stage > CanaryStage::Inconclusive)
}

/// Returns the Stalled condition, if it is true.
fn stalled(status: &FleetStatus) -> Option<&Condition> {
    let condition = status.condition(STALLED);
    condition.filter(|condition| condition.is_true())
}

fn event(type_: EventType, reason: &str, note: &str) -> Event {
    Event {
        type_,
        reason: reason.into(),
        note: Some(note.into()),
        action: "Rollout".into(),
        secondary: None,
    }
}
