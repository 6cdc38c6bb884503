use serde_json::{Value, json};

use super::control::is_paused_by_operator;
use super::follow::{Progress, progress_of};
use super::view::View;
use super::{history, undo};
use crate::cli::plugin::port_forward::QueryError;
use crate::cli::plugin::tests::{from, pod, proxy};
use crate::resources::{ProxyFleet, READY, STALLED};

const TIME: &str = "2026-01-01T00:00:00Z";

fn with_status(status: Value) -> ProxyFleet {
    from(json!({"metadata": {"generation": 2}, "spec": {"listeners": []}, "status": status}))
}

/// Returns a fleet at generation 2, whose status describes the generation `observed` and has these
/// conditions.
fn fleet(observed: i64, ready: &str, stalled: &str) -> ProxyFleet {
    let condition = |name, status| {
        json!({"type": name, "status": status, "reason": "Why", "message": "because",
               "observedGeneration": observed, "lastTransitionTime": TIME})
    };
    with_status(json!({
        "observedGeneration": observed,
        "conditions": [condition(READY, ready), condition(STALLED, stalled)],
        "nodes": {"desired": 3, "ready": 3, "updated": 1},
        "workers": {"desired": 6, "ready": 5, "updated": 3},
    }))
}

fn rollout(revision: usize, image: &str, settings: &str, phase: &str) -> Value {
    json!({
        "id": "x",
        "revision": revision,
        "phase": phase,
        "targetImage": image,
        "podSettings": settings,
        "message": "why",
        "generation": 2,
        "startTime": TIME,
        "lastProgressTime": TIME,
        "activeNodes": ["b", "c", "n0500"],
    })
}

/// Returns a fleet that has had these rollouts, each written as its image, pod settings and
/// outcome, such as `v1 s1 Complete`. The last one is the current rollout.
fn after(rollouts: &[&str]) -> ProxyFleet {
    let mut history = Vec::new();
    let mut status = json!({"observedGeneration": 2});
    for (revision, words) in (1..).zip(rollouts) {
        let [image, settings, outcome] = words.split(' ').collect::<Vec<_>>()[..] else {
            unreachable!()
        };
        status["rollout"] = rollout(
            revision,
            image,
            settings,
            if outcome == "Failed" {
                "RolledBack"
            } else {
                outcome
            },
        );
        if outcome == "Complete" {
            status["image"] = image.into();
        }
        if outcome != "Progressing" {
            history.push(json!({
                "revision": revision,
                "image": image,
                "podSettings": settings,
                "outcome": outcome,
                "startTime": TIME,
                "endTime": "2026-01-01T00:01:05Z",
            }));
        }
    }
    status["history"] = history.into();
    with_status(status)
}

#[test]
fn the_outcome_of_an_older_generation_decides_nothing() {
    assert!(matches!(
        progress_of(&fleet(1, "True", "False")),
        Progress::Running(_)
    ));
    assert!(matches!(
        progress_of(&fleet(1, "False", "True")),
        Progress::Running(_)
    ));
}

#[test]
fn the_current_generation_ends_ready_or_stalled() {
    let line = "1/3 nodes and 3/6 workers updated: because".to_owned();
    assert_eq!(
        progress_of(&fleet(2, "False", "False")),
        Progress::Running(line.clone())
    );
    assert_eq!(
        progress_of(&fleet(2, "True", "False")),
        Progress::Done(line)
    );
    assert_eq!(
        progress_of(&fleet(2, "False", "True")),
        Progress::Failed("Why: because".into())
    );
}

#[test]
fn undo_goes_back_to_the_last_image_that_worked() {
    let v1 = "v1 s1 Complete";
    let v2 = "v2 s1 Complete";
    for (rollouts, revision, image, warning) in [
        (&[v1, v2][..], None, "v1", ""),
        (&[v1, v2, "v3 s1 Progressing"], None, "v2", ""),
        (&[v1, v2, "v3 s1 Failed"], None, "v2", ""),
        (&[v1, v2, "v3 s1 Failed", v2], None, "v1", ""),
        (&[v1, v2, "v3 s1 Complete"], Some(1), "v1", ""),
        (
            &[v1, "v2 s1 Failed", v1],
            Some(2),
            "v2",
            "revision 2 failed",
        ),
        (
            &[v1, v2, "v2 s2 Complete"],
            None,
            "v1",
            "revision 1 had other pod settings too",
        ),
    ] {
        let plan = undo::plan(&after(rollouts), revision).unwrap();
        assert_eq!(
            (&*plan.image, plan.changes_image, plan.warnings.is_empty()),
            (image, true, warning.is_empty())
        );
        assert!(plan.warnings.concat().contains(warning), "{plan:?}");
    }
    assert!(
        !undo::plan(&after(&[v1, v2]), Some(2))
            .unwrap()
            .changes_image
    );

    let mut ahead = after(&[v1, v2]);
    ahead.spec.image = Some("v3".into());
    assert_eq!(undo::plan(&ahead, None).unwrap().image, "v2");
}

#[test]
fn undo_says_why_it_cannot() {
    let v1 = "v1 s1 Complete";
    for (rollouts, revision, reason) in [
        (&[][..], None, "no rollout yet"),
        (
            &["v1 s1 Progressing"],
            None,
            "none of its rollouts has completed",
        ),
        (&[v1], None, "no completed rollout of another image"),
        (
            &[v1, "v2 s1 Complete"],
            Some(7),
            "no revision 7, only [1, 2]",
        ),
        (
            &[v1, "v1 s2 Complete"],
            None,
            "revision 1 differs only in pod settings",
        ),
        (
            &[v1, "v1 s2 Failed"],
            None,
            "revision 1 differs only in pod settings",
        ),
    ] {
        let refusal = undo::plan(&after(rollouts), revision)
            .unwrap_err()
            .to_string();
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn only_a_pause_that_the_user_has_not_asked_for_is_the_operators() {
    let is_held = |is_paused, observed, reason: &str| {
        let mut fleet = fleet(observed, "False", "True");
        let status = fleet.status.as_mut().unwrap();
        status.rollout = from(rollout(1, "new", "s1", "Paused"));
        status.conditions[0].reason = reason.into();
        fleet.spec.paused = is_paused;
        is_paused_by_operator(&fleet)
    };
    assert!(is_held(false, 2, "Inconclusive") && is_held(false, 1, "RolloutFailed"));
    assert!(!is_held(true, 2, "Paused") && !is_held(false, 1, "Paused"));
}

#[test]
fn the_history_ends_with_the_rollout_that_is_under_way() {
    let expected = [
        "REVISION   IMAGE   POD-SETTINGS   OUTCOME       STARTED                TOOK   MESSAGE",
        "1          v1      s1             Complete      2026-01-01T00:00:00Z   1m5s",
        "2          v2      s1             Progressing   2026-01-01T00:00:00Z   -      why",
    ];
    assert_eq!(
        history::describe(
            &after(&["v1 s1 Complete", "v2 s1 Progressing"])
                .status
                .unwrap()
        ),
        expected
    );
}

fn view(nodes: impl IntoIterator<Item = String>) -> View {
    let pods = nodes
        .into_iter()
        .map(|node| (format!("pod-{node}"), pod(&node)))
        .collect();
    View {
        rollout: from(rollout(2, "new", "s1", "Progressing")),
        pods,
        ..View::default()
    }
}

#[test]
fn the_live_view_has_a_symbol_for_each_worker() {
    let mut view = view("abcde".chars().map(String::from));
    let statuses = [
        Ok(proxy("b", &[("b", "Ready"), ("b", "Ready")])),
        Ok(proxy("a", &[("b", "Ready"), ("a", "Draining")])),
        Ok(proxy("a", &[("b", "Starting"), ("a", "Ready")])),
        Ok(proxy("a", &[("a", "Ready"), ("a", "Ready")])),
        Err(QueryError::Unreachable("refused".into())),
    ];
    view.statuses = view.pods.keys().cloned().zip(statuses).collect();
    let expected = [
        "a   ●●   updated",
        "b   ●◌   worker 1 is draining, with 7 connections left",
        "c   ◐○   worker 0 is starting",
        "d   ○○   waiting for its turn",
        "e        no answer: refused",
    ];
    assert_eq!(view.lines()[..5], expected);
}

#[test]
fn the_live_view_of_a_large_fleet_has_the_nodes_that_matter() {
    let mut view = view((0..1000).map(|number| format!("n{number:04}")));
    for pod in view.pods.values_mut().take(100) {
        pod.info.ready = false;
    }
    assert_eq!(
        view.lines()[10..13],
        ["n0010", "n0500", "and 988 more nodes"]
    );
}

#[test]
fn only_an_unfinished_rollout_of_a_new_version_can_be_aborted() {
    let v1 = "v1 s1 Complete";
    for (rollouts, refusal) in [
        (&[v1, "v2 s1 Progressing"][..], ""),
        (&[v1, "v1 s2 Progressing"], ""),
        (&["v1 s1 Progressing"], "no earlier version"),
        (&[v1, "v2 s1 Failed"], "already failed"),
        (&[v1, "v2 s1 Complete"], "use undo"),
        (&[v1, "v2 s1 Failed", "v1 s1 Progressing"], "use undo"),
    ] {
        let error = undo::abortable(&after(rollouts))
            .err()
            .map(|it| it.to_string());
        assert_eq!(error.is_none(), refusal.is_empty(), "{rollouts:?}");
        assert!(error.unwrap_or_default().contains(refusal), "{rollouts:?}");
    }
}

#[test]
fn undo_aborts_if_a_tool_manages_the_image_or_the_pod_settings_change() {
    let aborts = |current, manager: &str| {
        let mut fleet = after(&["v1 s1 Complete", current]);
        let fields = json!({"f:spec": {"f:image": {}}});
        fleet.metadata.managed_fields = from(json!([{"manager": manager, "fieldsV1": fields}]));
        undo::why_abort_instead(&fleet).is_some()
    };
    assert!(aborts("v2 s1 Progressing", "helm") && aborts("v2 s2 Progressing", "kubectl-patch"));
    assert!(!aborts("v2 s1 Progressing", "kubectl-patch") && !aborts("v2 s1 Complete", "helm"));
}

#[test]
fn the_live_view_ends_with_the_old_figures_beside_the_new() {
    let mut view = view(["a".into()]);
    let figure = json!({"name": "latency p50", "old": "2.1ms", "new": "104.0ms"});
    view.rollout.as_mut().unwrap().comparison = from(json!({"figures": [figure]}));
    let expected = [
        "",
        "              OLD     NEW",
        "latency p50   2.1ms   104.0ms",
    ];
    assert_eq!(view.lines_with_figures()[2..], expected);
}
