//! Upgrades in place.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::thread;

use rota_protocol::control::{Status, Upgrade, UpgradePhase};
use rota_protocol::release::Release;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{self, Backend, Load, Proxy, free_address, signal};

#[test]
fn upgrades_under_load_fail_no_request_and_close_no_connection() {
    for count in [1, 2, 4] {
        let backend = Backend::echo();
        let proxy = Proxy::to(backend.address, json!({"workers": {"count": count}}));
        let mut idle: Vec<_> = (0..100).map(|_| proxy.connect()).collect();
        let load = Load::start(proxy.address);
        for name in ["v2", "v3", "v4"] {
            let (binary, release) = proxy.new_release(name);
            assert_eq!(
                proxy
                    .upgrade(&binary)
                    .unwrap()
                    .matches("is ready on")
                    .count(),
                count
            );
            proxy.assert_all_run(count, &release);
            load.wait_for_responses();
        }
        load.finish();
        assert!(
            idle.iter_mut()
                .all(|client| client.get("/").status() == 200)
        );
        assert_eq!(
            fs::read_dir(proxy.path("state/releases")).unwrap().count(),
            3,
            "the first and the last two stay"
        );
    }
}

#[test]
fn workers_are_replaced_one_at_a_time_and_in_order() {
    let proxy = Proxy::to(
        free_address(),
        json!({"workers": {"count": 3}, "rollout": {"pause": "100ms"}}),
    );
    let (binary, release) = proxy.new_release("v2");
    let mut seen = BTreeSet::new();
    thread::scope(|scope| {
        let upgrading = scope.spawn(|| proxy.upgrade(&binary).unwrap());
        while !upgrading.is_finished() {
            let status = proxy.status();
            assert!(
                status.workers.len() <= 3 && status.ready_workers(None) >= 2 && status.ready,
                "{status:#?}"
            );
            let is_new: Vec<_> = status
                .workers
                .iter()
                .map(|worker| worker.release == release)
                .collect();
            assert!(is_new.is_sorted_by(|a, b| a >= b), "{status:#?}");
            seen.insert(status.ready_workers(Some(&release)));
        }
    });
    assert!(seen.len() > 1);
}

#[test]
fn a_bad_release_stops_at_its_first_slot_and_fails_no_request() {
    let only_a_worker = format!(
        "#!/bin/sh\n[ \"$1\" = worker ] && exec {} worker",
        harness::binary()
    );
    for count in [1, 2] {
        let backend = Backend::echo();
        let mut proxy = Proxy::to(backend.address, json!({"workers": {"count": count}}));
        let release = proxy.status().release;
        let load = Load::start(proxy.address);
        for (name, content, timeout, reason) in [
            ("exits", "#!/bin/sh\nexit 3", "10s", "exit status: 3"),
            (
                "hangs",
                "#!/bin/sh\nexec sleep 60",
                "1s",
                "not ready within 1s",
            ),
            ("text", "no program", "11s", "cannot be started"),
            (
                "half",
                &only_a_worker,
                "12s",
                "the supervisor cannot be replaced",
            ),
        ] {
            proxy.reload(json!({"rollout": {"readyTimeout": timeout}}));
            let before = proxy.ready_workers(count);
            let error = proxy.fail_to_upgrade(name, content);
            assert!(error.contains(reason), "{error}");
            proxy.assert_all_run(count, &release);
            assert!(name == "half" || proxy.ready_workers(count).last() == before.last());
        }
        load.finish();
    }
}

#[test]
fn the_command_reports_a_rollback_and_refuses_a_script_that_would_start_the_proxy() {
    let proxy = Proxy::to(free_address(), json!({}));
    let release = proxy.status().release;
    let upgrade = |name, content| proxy.upgrade(&proxy.executable(name, "/dev/null", content).0);
    let error = upgrade("text", "no program").unwrap_err();
    assert!(error.contains("rolled back: the worker of"), "{error}");

    let wrapper = format!("#!/bin/sh\nexec {} \"$@\"", harness::binary());
    let workers = proxy.ready_workers(1);
    assert!(upgrade("a", &wrapper).unwrap_err().contains("is a script"));
    assert_eq!(proxy.ready_workers(1), workers);
    let error = proxy.fail_to_upgrade("b", &wrapper);
    assert!(error.contains("not the proxy itself"), "{error}");
    proxy.assert_all_run(1, &release);
}

#[test]
fn a_release_whose_workers_crash_soon_after_the_upgrade_goes_back_and_stays_back() {
    let mut proxy = Proxy::to(free_address(), json!({"workers": {"count": 2}}));
    let good = proxy.status().release;
    // Neither a repeated command nor a restart ends the probation.
    let (file, _) = proxy.new_release("crashes later");
    for _ in 0..2 {
        proxy.upgrade(&file).unwrap();
    }
    signal(proxy.pid(), Signal::TERM);
    proxy.wait_for_exit();
    proxy.start(Path::new(harness::binary()));
    assert_ne!(proxy.status().release, good);
    let crash_all = |proxy: &Proxy| {
        let workers = proxy.ready_workers(2);
        for &pid in &workers {
            // The supervisor may have replaced the second worker already.
            let _ = harness::try_signal(pid, Signal::KILL);
        }
        workers
    };
    crash_all(&proxy);
    let is_back = |status: &Status| {
        let upgrade = status.upgrade.as_ref();
        upgrade.is_some_and(|it| it.release == good && it.phase == UpgradePhase::Complete)
    };
    let message = proxy.until("it is back", is_back).upgrade.unwrap().message;
    assert!(message.contains("2 workers crashed within"), "{message}");

    let crashed = crash_all(&proxy);
    let status = proxy.until("the workers have restarted", |status| {
        status.ready_workers(None) == 2 && status.workers.iter().all(|w| !crashed.contains(&w.pid))
    });
    assert!(is_back(&status), "{status:?}");
    signal(proxy.pid(), Signal::TERM);
    proxy.wait_for_exit();
    proxy.start(Path::new(harness::binary()));
    proxy.assert_all_run(2, &good);
}

#[test]
fn after_a_new_supervisor_dies_as_it_takes_over_a_restart_serves_the_release_before() {
    let backend = Backend::echo();
    let mut proxy = Proxy::to(backend.address, json!({}));
    let good = proxy.status().release;
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = worker ] && exec {} worker\n\
         [ \"$ROTA_HANDOFF\" = check ] && echo can resume && exit\nexit 3",
        harness::binary()
    );
    let (file, bad) = proxy.executable("dies", "/dev/null", &script);
    fs::rename(file, proxy.path(&format!("state/releases/{bad}"))).unwrap();
    proxy.begin_upgrade(&bad, None);
    assert_eq!(proxy.wait_for_exit().code(), Some(3));
    proxy.start(Path::new(harness::binary()));
    proxy.assert_all_run(1, &good);
    assert_eq!(proxy.get("/").status(), 200);
}

#[test]
fn a_missing_or_damaged_release_is_refused_and_the_running_one_is_done_at_once() {
    let proxy = Proxy::to(free_address(), json!({}));
    let workers = proxy.ready_workers(1);
    assert!(
        proxy
            .upgrade(&proxy.path("nothing"))
            .unwrap_err()
            .contains("No such file")
    );

    let release = proxy.stage("v2");
    fs::write(proxy.path(&format!("state/releases/{release}")), "damaged").unwrap();
    let refusal = proxy.call(async |client| {
        client
            .upgrade(&Upgrade {
                id: "1".into(),
                release,
                hold_after: None,
            })
            .await
    });
    assert!(refusal.unwrap_err().to_string().contains("is damaged"));

    proxy.upgrade(Path::new(harness::binary())).unwrap();
    assert_eq!(proxy.ready_workers(1), workers);
}

#[test]
fn a_held_upgrade_can_go_on_or_give_way_to_another() {
    let proxy = Proxy::to(free_address(), json!({"workers": {"count": 3}}));
    let v2 = proxy.stage("v2");
    let v3 = proxy.stage("v3");
    for held in [0, 1, 2] {
        proxy.request_upgrade(&v2, Some(held), UpgradePhase::Held);
        assert_eq!(proxy.status().ready_workers(Some(&v2)), held);
    }
    proxy.request_upgrade(&v3, Some(1), UpgradePhase::Held);
    proxy.request_upgrade(&v3, None, UpgradePhase::Complete);
    proxy.assert_all_run(3, &v3);
}

#[test]
fn a_crash_of_the_release_on_trial_takes_every_slot_back() {
    let proxy = Proxy::to(free_address(), json!({"workers": {"count": 3}}));
    let v1 = proxy.status().release;
    let v2 = proxy.stage("v2");
    proxy.request_upgrade(&v2, Some(2), UpgradePhase::Held);
    signal(proxy.ready_workers(3)[1], Signal::KILL);
    proxy.request_upgrade(&v2, Some(2), UpgradePhase::RolledBack);
    proxy.request_upgrade(&v2, None, UpgradePhase::RolledBack);
    proxy.assert_all_run(3, &v1);
}

#[test]
fn a_restart_comes_back_on_the_last_release_that_works_unless_another_binary_is_started() {
    let mut proxy = Proxy::to(free_address(), json!({}));
    let [v2, v3, v4] = ["v2", "v3", "v4"].map(|name| proxy.new_release(name));
    proxy
        .upgrade(&v2.0)
        .and_then(|_| proxy.upgrade(&v3.0))
        .unwrap();
    let restart = |proxy: &mut Proxy, binary: &Path, expected: &Release| {
        signal(proxy.pid(), Signal::TERM);
        assert!(proxy.wait_for_exit().success());
        proxy.start(binary);
        proxy.assert_all_run(1, expected);
    };
    for _ in 0..4 {
        restart(&mut proxy, Path::new(harness::binary()), &v3.1);
    }
    fs::remove_file(proxy.path(&format!("state/releases/{}", v3.1))).unwrap();
    restart(&mut proxy, Path::new(harness::binary()), &v2.1);
    restart(&mut proxy, &v4.0, &v4.1);
}

#[test]
fn a_full_disk_fails_the_upgrade_and_leaves_nothing_behind() {
    let proxy = Proxy::to(free_address(), json!({}));
    let workers = proxy.ready_workers(1);
    let (binary, _) = proxy.new_release("v2");
    // A limit on the size of files fails a write just as a full disk does, and needs no mount.
    let script = r#"trap '' XFSZ; ulimit -f 1000; exec "$0" upgrade --state-dir state v2"#;
    let output = std::process::Command::new("sh")
        .args(["-c", script, harness::binary()])
        .current_dir(proxy.path(""))
        .output()
        .unwrap();
    assert!(
        !output.status.success()
            && String::from_utf8(output.stderr)
                .unwrap()
                .contains("cannot stage v2")
    );
    assert_eq!(
        (
            proxy.ready_workers(1),
            fs::read_dir(proxy.path("state/releases")).unwrap().count()
        ),
        (workers, 1)
    );
    proxy.upgrade(&binary).unwrap();
}
