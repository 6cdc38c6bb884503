//! Upgrades in place.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use rota_protocol::control::{Upgrade, UpgradePhase, WorkerState};
use rota_protocol::release::Release;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{BINARY, Backend, Load, Proxy, digest_of, eventually, free_address, pool_of, signal};

/// Has a shell write an executable. Were this process to, a child that another test forks meanwhile could keep the
/// file open for writing, and it could not be run.
fn executable(proxy: &Proxy, name: &str, start: &str, end: &str) -> (PathBuf, Release) {
    let path = proxy.path(name);
    let script = r#"{ cat "$1"; printf %s "$2"; } >"$0"; chmod +x "$0""#;
    assert!(Command::new("sh").args(["-c", script]).arg(&path).args([start, end]).status().unwrap().success());
    let release = Release::of(File::open(&path).unwrap()).unwrap();
    (path, release)
}

/// The same binary with bytes appended is a new release.
fn new_release(proxy: &Proxy, name: &str) -> (PathBuf, Release) {
    executable(proxy, name, BINARY, name)
}

fn upgrade(proxy: &Proxy, binary: &Path) -> Result<String, String> {
    let output = proxy.command("upgrade", [binary]);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
fn assert_all_run(proxy: &Proxy, workers: usize, release: &Release) {
    for pid in proxy.ready_workers(workers).into_iter().chain([proxy.pid()]) {
        assert_eq!(digest_of(pid), *release);
    }
}

fn stage(proxy: &Proxy, name: &str) -> Release {
    let (binary, release) = new_release(proxy, name);
    fs::rename(binary, proxy.path(&format!("state/releases/{release}"))).unwrap();
    release
}

fn request(proxy: &Proxy, release: &Release, hold_after: Option<u32>, until: UpgradePhase) {
    let upgrade = Upgrade { id: release.to_string(), release: release.clone(), hold_after };
    proxy.call(async |client| client.upgrade(&upgrade).await).unwrap();
    proxy.until("the upgrade gets there", |status| {
        status.upgrade.as_ref().is_some_and(|upgrade| upgrade.phase == until)
    });
}

#[test]
fn upgrades_under_load_fail_no_request_and_close_no_connection() {
    for count in [1, 2, 4] {
        let backend = Backend::echo();
        let proxy = Proxy::to(backend.address, json!({"workers": {"count": count}}));
        let mut idle: Vec<_> = (0..100).map(|_| proxy.connect()).collect();
        let load = Load::start(proxy.address);
        for name in ["v2", "v3", "v4"] {
            let (binary, release) = new_release(&proxy, name);
            assert_eq!(upgrade(&proxy, &binary).unwrap().matches("is ready on").count(), count);
            assert_all_run(&proxy, count, &release);
            load.flow();
        }
        load.finish();
        assert!(idle.iter_mut().all(|client| client.get("/").status() == 200));
        assert_eq!(fs::read_dir(proxy.path("state/releases")).unwrap().count(), 3, "the first and the last two stay");
    }
}

#[test]
fn workers_are_replaced_one_at_a_time_and_in_order() {
    let proxy = Proxy::to(free_address(), json!({"workers": {"count": 3}, "rollout": {"pause": "100ms"}}));
    let (binary, release) = new_release(&proxy, "v2");
    let mut seen = BTreeSet::new();
    thread::scope(|scope| {
        let upgrading = scope.spawn(|| upgrade(&proxy, &binary).unwrap());
        while !upgrading.is_finished() {
            let status = proxy.status();
            assert!(status.workers.len() <= 3 && status.ready_workers(None) >= 2 && status.ready, "{status:#?}");
            let is_new: Vec<_> = status.workers.iter().map(|worker| worker.release == release).collect();
            assert!(is_new.is_sorted_by(|a, b| a >= b), "{status:#?}");
            seen.insert(status.ready_workers(Some(&release)));
        }
    });
    assert!(seen.len() > 1);
}

#[test]
fn a_bad_release_stops_at_its_first_slot_and_fails_no_request() {
    let only_a_worker = format!("#!/bin/sh\n[ \"$1\" = worker ] && exec {BINARY} worker");
    for count in [1, 2] {
        let backend = Backend::echo();
        let mut proxy = Proxy::to(backend.address, json!({"workers": {"count": count}}));
        let (release, load) = (proxy.status().release, Load::start(proxy.address));
        for (name, content, timeout, reason) in [
            ("exits", "#!/bin/sh\nexit 3", "10s", "exit status: 3"),
            ("hangs", "#!/bin/sh\nexec sleep 60", "1s", "not ready within 1s"),
            ("text", "no program", "11s", "cannot be started"),
            ("half", &only_a_worker, "12s", "the supervisor cannot be replaced"),
        ] {
            proxy.reload(json!({"rollout": {"readyTimeout": timeout}}));
            let before = proxy.ready_workers(count);
            let error = upgrade(&proxy, &executable(&proxy, name, "/dev/null", content).0).unwrap_err();
            assert!(error.contains("rolled back") && error.contains(reason), "{error}");
            assert_all_run(&proxy, count, &release);
            assert!(name == "half" || proxy.ready_workers(count).last() == before.last());
        }
        load.finish();
    }
}

#[test]
fn a_missing_or_damaged_release_is_refused_and_the_running_one_is_done_at_once() {
    let proxy = Proxy::to(free_address(), json!({}));
    let workers = proxy.ready_workers(1);
    assert!(upgrade(&proxy, &proxy.path("nothing")).unwrap_err().contains("No such file"));

    let release = stage(&proxy, "v2");
    fs::write(proxy.path(&format!("state/releases/{release}")), "damaged").unwrap();
    let refusal =
        proxy.call(async |client| client.upgrade(&Upgrade { id: "1".into(), release, hold_after: None }).await);
    assert!(refusal.unwrap_err().to_string().contains("is damaged"));

    upgrade(&proxy, Path::new(BINARY)).unwrap();
    assert_eq!(proxy.ready_workers(1), workers);
}

#[test]
fn a_held_upgrade_can_go_on_or_give_way_to_another() {
    let proxy = Proxy::to(free_address(), json!({"workers": {"count": 3}}));
    let (v2, v3) = (stage(&proxy, "v2"), stage(&proxy, "v3"));
    for held in [0, 1, 2] {
        request(&proxy, &v2, Some(held), UpgradePhase::Held);
        assert_eq!(proxy.status().ready_workers(Some(&v2)), held);
    }
    request(&proxy, &v3, Some(1), UpgradePhase::Held);
    request(&proxy, &v3, None, UpgradePhase::Complete);
    assert_all_run(&proxy, 3, &v3);
}

#[test]
fn a_crash_of_the_release_on_trial_takes_every_slot_back() {
    let proxy = Proxy::to(free_address(), json!({"workers": {"count": 3}}));
    let (v1, v2) = (proxy.status().release, stage(&proxy, "v2"));
    request(&proxy, &v2, Some(2), UpgradePhase::Held);
    signal(proxy.ready_workers(3)[1], Signal::KILL);
    request(&proxy, &v2, Some(2), UpgradePhase::RolledBack);
    request(&proxy, &v2, None, UpgradePhase::RolledBack);
    assert_all_run(&proxy, 3, &v1);
}

#[test]
fn a_lingering_worker_outlives_its_supervisor_gets_config_and_then_hands_its_client_on() {
    let [a, b] = ["a", "b"].map(Backend::named);
    let mut proxy = Proxy::to(a.address, json!({"rollout": {"drainTimeout": "10ms"}}));
    let mut client = proxy.connect();
    client.ask("GET / HTTP/1.1\r\nHost: test\r\n\r\nGET / HTTP/1.1\r\n");
    let (binary, release) = new_release(&proxy, "v2");
    upgrade(&proxy, &binary).unwrap();
    assert_eq!(proxy.status().workers[0].state, WorkerState::Draining);

    proxy.reload(json!({"pool": pool_of(&[b.address])}));
    assert_eq!(client.ask("Host: test\r\n\r\nGET / HT").text(), "b");
    assert_all_run(&proxy, 1, &release);
    assert_eq!(client.ask("TP/1.1\r\nHost: test\r\n\r\n").text(), "b");
}

#[test]
fn a_request_that_outlasts_the_linger_timeout_is_cut() {
    let backend = Backend::named("web");
    let proxy = Proxy::to(backend.address, json!({"rollout": {"drainTimeout": "10ms", "lingerTimeout": "0s"}}));
    let mut client = proxy.connect();
    client.write("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\n").unwrap();
    eventually("the request is under way", || backend.accepted() == 1);
    proxy.until("the client is counted", |status| status.workers[0].connections == 1);
    upgrade(&proxy, &new_release(&proxy, "v2").0).unwrap();
    assert!(client.is_closed());
    proxy.has_logged("lingerTimeout is over");
}

#[test]
fn a_restart_comes_back_on_the_last_release_that_works_unless_another_binary_is_started() {
    let mut proxy = Proxy::to(free_address(), json!({}));
    let [v2, v3, v4] = ["v2", "v3", "v4"].map(|name| new_release(&proxy, name));
    upgrade(&proxy, &v2.0).and_then(|_| upgrade(&proxy, &v3.0)).unwrap();
    let restart = |proxy: &mut Proxy, binary: &Path, expected: &Release| {
        signal(proxy.pid(), Signal::TERM);
        assert!(proxy.wait_for_exit().success());
        proxy.start(binary);
        assert_all_run(proxy, 1, expected);
    };
    for _ in 0..4 {
        restart(&mut proxy, Path::new(BINARY), &v3.1);
    }
    fs::remove_file(proxy.path(&format!("state/releases/{}", v3.1))).unwrap();
    restart(&mut proxy, Path::new(BINARY), &v2.1);
    restart(&mut proxy, &v4.0, &v4.1);
}
