//! The proxy of the last release, built from git: upgrades from it, rollbacks to it, and what it
//! has stored.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use rota_protocol::config::{Config, ConfigLevel, Lower, Withheld};
use rota_protocol::control::UpgradePhase;
use rota_protocol::release::Release;
use rota_protocol::yaml;
use rustix::process::Signal;
use rustls::HandshakeKind;
use serde_json::{Value, json};

use crate::changes::switchable_backend;
use crate::harness::{
    Backend, Ca, Load, Peer, Proxy, binary, digest_of, eventually, released, signal,
};
use crate::pod::Pod;
use crate::scenario::{Scenario, echoes};

fn restart(proxy: &mut Proxy, binary: &str) {
    signal(proxy.pid(), Signal::TERM);
    assert!(proxy.wait_for_exit().success());
    proxy.start(Path::new(binary));
}

fn newest_fields() -> Value {
    yaml::documents(include_bytes!("../released/level-2.yaml"))
        .unwrap()
        .remove(0)
}

#[test]
fn a_canary_an_upgrade_from_it_and_a_rollback_to_it_lose_nothing_under_load() {
    let Some(released) = released() else { return };
    let scenario = Scenario::start(released, 3);
    let proxy = &scenario.proxy;
    let old = proxy.status().release;
    let new = proxy.stage("new");
    assert_eq!(proxy.status().config_level, ConfigLevel::FIRST);
    let mut idle: Vec<_> = (0..100).map(|_| proxy.connect()).collect();
    let mut sockets: Vec<_> = (0..20).map(|_| scenario.websocket()).collect();
    let mut load = Load::start(proxy.address);
    scenario.add_secure_clients(&mut load);
    let tls = scenario.ca.client("http/1.1");
    let handshake = || {
        let mut client = Peer::connect(scenario.https)
            .unwrap()
            .into_tls_client("test", &tls)
            .unwrap();
        assert_eq!(client.get("/").status(), 200);
        client.tls().handshake_kind().unwrap()
    };
    assert_ne!(handshake(), HandshakeKind::Resumed);

    let mut go_to = |release, hold_after, phase| {
        proxy.request_upgrade(release, hold_after, phase);
        load.wait_for_responses();
        assert!(
            idle.iter_mut()
                .all(|client| client.get("/").status() == 200)
                && sockets.iter_mut().all(echoes)
        );
        assert_eq!(handshake(), HandshakeKind::Resumed);
    };
    // A canary that is held, serves requests, and is cancelled.
    go_to(&new, Some(1), UpgradePhase::Held);
    let running: Vec<_> = proxy.ready_workers(3).into_iter().map(digest_of).collect();
    assert_eq!(running, [&new, &old, &old].map(Clone::clone));
    eventually("both releases serve requests", || {
        let workers = proxy
            .call(async |client| client.traffic().await)
            .unwrap()
            .workers;
        [&old, &new].iter().all(|release| {
            workers
                .iter()
                .any(|it| it.release == **release && !it.routes.is_empty())
        })
    });
    go_to(&old, None, UpgradePhase::Complete);
    proxy.assert_all_run(3, &old);

    // A canary that goes on to a full upgrade, and then a rollback.
    go_to(&new, Some(1), UpgradePhase::Held);
    go_to(&new, None, UpgradePhase::Complete);
    proxy.assert_all_run(3, &new);
    assert_eq!(proxy.status().config_level, ConfigLevel::CURRENT);
    go_to(&old, Some(1), UpgradePhase::Held);
    assert_eq!(proxy.status().config_level, ConfigLevel::FIRST);
    go_to(&old, None, UpgradePhase::Complete);
    proxy.assert_all_run(3, &old);

    load.finish();
    assert_eq!(proxy.status().last_crash, None);
    proxy.wait_for_metric("rota_connections_cut_total 0");
}

#[test]
fn each_release_opens_the_state_folder_that_the_other_has_written() {
    let Some(released) = released() else { return };
    let backend = Backend::named("web");
    let mut proxy = Proxy::prepare(backend.address, json!({}));
    proxy.start(Path::new(released));
    let (patched_binary, patched) = proxy.executable("patched", released, "patched");
    let upgraded = Command::new(released)
        .args(["upgrade", "--state-dir"])
        .arg(proxy.path("state"))
        .arg(patched_binary)
        .output();
    assert!(upgraded.unwrap().status.success());

    // The new supervisor continues from the old one's release record, and the old binary then
    // follows the new one's record.
    let new = proxy.upgrade_to("new");
    restart(&mut proxy, released);
    proxy.assert_all_run(1, &new);
    fs::remove_file(proxy.path(&format!("state/releases/{new}"))).unwrap();
    restart(&mut proxy, released);
    proxy.assert_all_run(1, &patched);

    // The new binary is started on the folder, and runs what the old one has staged there.
    restart(&mut proxy, binary());
    assert_eq!(proxy.status().staged_levels[&patched], ConfigLevel::FIRST);
    proxy.request_upgrade(&patched, None, UpgradePhase::Complete);
    proxy.assert_all_run(1, &patched);
    assert_eq!(proxy.get("/").text(), "web");
}

#[test]
fn each_release_starts_a_pod_on_the_config_that_the_other_has_saved() {
    let Some(released) = released() else { return };
    let mut pod = Pod::new();
    pod.start(released, true);
    pod.publish("old");
    eventually("the config is saved", || {
        pod.saved_in("state") == ["config.json.gz"]
    });
    pod.change("old", "changed by the old");
    pod.crash();

    pod.start(binary(), true);
    assert_eq!(pod.proxy.status().config_revision, "changed by the old");
    pod.change("changed by the old", "changed by the new");
    assert!(pod.saved_in("state").is_empty());
    pod.crash();

    pod.start(released, true);
    assert_eq!(pod.proxy.status().config_revision, "changed by the new");
}

#[test]
fn it_restarts_with_a_patched_certificate_or_else_with_the_revision_before() {
    let Some(released) = released() else { return };
    let mut pod = Pod::new();
    let renew = |pod: &Pod| {
        let certificate = Ca::new().issue("test");
        let certificates = json!({"test": certificate});
        pod.proxy
            .patch(json!({"certificates": certificates}))
            .unwrap();
        certificate.chain
    };
    let running = |pod: &Pod| {
        let published = json!(
            pod.proxy
                .call(async |client| client.config().await)
                .unwrap()
        );
        let chain = &published["config"]["certificates"]["test"]["chain"];
        [&published["revision"], chain].map(|it| it.as_str().unwrap().to_owned())
    };
    pod.start(binary(), false);
    pod.publish("1");
    eventually("the config is saved", || {
        pod.saved_in("state") == ["config.json.gz"]
    });
    let before = running(&pod);
    let chain = renew(&pod);
    pod.crash();

    // It cannot read the journal's line, and does not claim that revision.
    pod.start(released, false);
    assert_eq!(running(&pod), before);
    pod.crash();
    pod.start(binary(), false);
    assert_eq!(running(&pod), ["1+".into(), chain]);

    // A rollback saves the config whole.
    let chain = renew(&pod);
    let old = Release::of(File::open(released).unwrap()).unwrap();
    pod.proxy
        .request_upgrade(&old, None, UpgradePhase::Complete);
    pod.crash();
    pod.start(released, false);
    assert_eq!(running(&pod), ["1++".into(), chain]);
}

#[test]
fn its_worker_under_a_new_supervisor_learns_of_health_and_gets_no_certificate_in_a_patch() {
    let Some(released) = released() else { return };
    let (backend, is_sick) = switchable_backend();
    let check = json!({"interval": "20ms", "expectBody": "a"});
    let proxy = Proxy::to(backend.address, json!({"pool": {"healthCheck": check}}));
    let old = Release::of(File::open(released).unwrap()).unwrap();
    proxy.executable(&format!("state/releases/{old}"), released, "");
    proxy.request_upgrade(&old, Some(1), UpgradePhase::Held);
    assert_eq!(digest_of(proxy.ready_workers(1)[0]), old);

    for (sick, status) in [(true, 503), (false, 200)] {
        is_sick.store(sick, SeqCst);
        eventually("the worker knows the health", || {
            proxy.get("/").status() == status
        });
    }
    let certificates = json!({"test": Ca::new().issue("test")});
    let refusal = proxy
        .patch(json!({"certificates": certificates}))
        .unwrap_err();
    assert!(
        refusal.to_string().contains("needs the whole config"),
        "{refusal}"
    );
}

#[test]
fn it_serves_a_config_that_was_lowered_for_it_and_is_never_given_any_other() {
    let Some(released) = released() else { return };
    let backend = Backend::named("web");
    let mut proxy = Proxy::to(backend.address, json!({"workers": {"count": 2}}));
    proxy.reload(newest_fields());
    let newest = proxy.config.clone();
    let mut withheld = Withheld::default();
    let mut lowered = Config::read(&newest).unwrap();
    lowered.lower(ConfigLevel::FIRST, &mut withheld);

    let refusal = proxy.upgrade(Path::new(released)).unwrap_err();
    assert!(
        refusal.contains(&format!(
            "too old for the config: it cannot read {withheld}"
        )),
        "{refusal}"
    );

    proxy.config = json!(lowered);
    proxy.reload(json!({}));
    // The refused upgrade has already staged the old release.
    let old = Release::of(File::open(released).unwrap()).unwrap();
    proxy.request_upgrade(&old, Some(1), UpgradePhase::Held);
    let lowered = std::mem::replace(&mut proxy.config, newest);
    proxy.edit(json!({}));
    signal(proxy.pid(), Signal::HUP);
    let refusal = proxy
        .until("the config is refused", |status| {
            status.config_error.is_some()
        })
        .config_error
        .unwrap();
    assert!(
        refusal.contains("a worker runs an older release"),
        "{refusal}"
    );

    // The old release accepts a config file only if it knows every field, so this start proves that
    // it does.
    proxy.config = lowered;
    proxy.edit(json!({}));
    restart(&mut proxy, released);
    proxy.assert_all_run(2, &old);
    assert_eq!(proxy.get("/").text(), "web");
}
