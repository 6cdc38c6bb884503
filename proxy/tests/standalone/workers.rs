//! The number of workers, their CPUs, and how they stop.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Backend, Load, Peer, Proxy, binary, digest_of, eventually, free_address, signal,
};

/// Reads the CPU list of a process or a thread from its folder in `/proc`.
fn allowed_cpus(folder: &Path) -> String {
    let status = fs::read_to_string(folder.join("status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))
        .unwrap()
        .trim()
        .to_owned()
}

/// The CPU list of each thread of a process, as the kernel has it.
fn cpus_of_threads(pid: u32) -> Vec<String> {
    fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten()
        .map(|task| allowed_cpus(&task.path()))
        .collect()
}

fn serving_threads(pid: u32) -> usize {
    let names = fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten()
        .map(|task| task.path().join("comm"));
    names
        .filter(|name| fs::read_to_string(name).unwrap().starts_with("rota-worker"))
        .count()
}

#[test]
fn status_describes_each_worker_as_a_table_and_as_json() {
    let proxy = Proxy::to(free_address(), json!({"workers": {"count": 2}}));
    let workers = proxy.ready_workers(2);
    let _clients = [proxy.connect(), proxy.connect(), proxy.connect()];
    proxy.until("the clients are counted", |status| {
        status
            .workers
            .iter()
            .map(|worker| worker.connections)
            .sum::<u64>()
            == 3
    });

    let status: Value =
        serde_json::from_slice(&proxy.command("status", ["--json"]).stdout).unwrap();
    let table = String::from_utf8(proxy.command("status", [""; 0]).stdout).unwrap();
    for (slot, pid) in workers.into_iter().enumerate() {
        let worker = &status["workers"][slot];
        assert_eq!(
            (&worker["slot"], &worker["pid"], &worker["state"]),
            (&json!(slot), &json!(pid), &json!("Ready"))
        );
        assert_eq!(worker["release"], digest_of(pid).as_str());
        assert!(worker["cpus"][0].is_u64() && worker["connections"].is_u64());
        assert!(table.contains(&format!("\n{slot}     {pid}")), "{table}");
    }
}

#[test]
fn pinning_gives_every_thread_of_each_worker_its_own_cpus_and_can_be_undone() {
    // Only the main thread is read, since those of other tests may end at any moment.
    let all = allowed_cpus(Path::new("/proc/self"));
    assert!(all.contains(['-', ',']), "this test needs two CPUs");
    let mut proxy = Proxy::to(
        free_address(),
        json!({"workers": {"count": 2, "threads": 2, "pinning": "Affinity"}}),
    );
    let workers = proxy.ready_workers(2);
    let [first, second] = [0, 1].map(|slot| cpus_of_threads(workers[slot]));
    assert_eq!((first.len(), second.len()), (3, 3));
    assert!(
        first
            .iter()
            .all(|cpus| *cpus == first[0] && *cpus != all && !second.contains(cpus))
    );
    let status = proxy.status();
    assert!(
        status.workers[0]
            .cpus
            .iter()
            .all(|cpu| !status.workers[1].cpus.contains(cpu))
    );
    assert!(
        String::from_utf8(proxy.command("status", [""; 0]).stdout)
            .unwrap()
            .contains("Pinned:     by Affinity")
    );

    proxy.reload(json!({"workers": {"pinning": "None"}}));
    assert!(
        workers
            .iter()
            .flat_map(|&pid| cpus_of_threads(pid))
            .all(|cpus| cpus == all)
    );
    assert_eq!(proxy.status().unpinned.as_deref(), Some("pinning is None"));
}

#[test]
fn a_crashed_worker_is_restarted_and_clients_wait_for_it() {
    let backend = Backend::named("web");
    let proxy = Proxy::to(backend.address, json!({}));
    for _ in 0..3 {
        let crashed = proxy.ready_workers(1)[0];
        signal(crashed, Signal::KILL);
        proxy.until("the killed worker is gone", |status| {
            status.workers.iter().all(|worker| worker.pid != crashed)
        });
        assert_eq!(proxy.get("/").text(), "web");
    }
    proxy.wait_for_log("SIGKILL");
}

#[test]
fn the_worker_and_thread_counts_change_under_load_without_a_failure() {
    let backend = Backend::echo();
    let mut proxy = Proxy::to(backend.address, json!({"workers": {"threads": 1}}));
    let load = Load::start(proxy.address);
    for (count, threads) in [(3, 1), (2, 2), (1, 3)] {
        proxy.reload(json!({"workers": {"count": count, "threads": threads}}));
        proxy.until("every worker has the new thread count", |status| {
            status
                .workers
                .iter()
                .all(|worker| worker.threads == threads)
        });
        // A thread sets its own name once it runs, which can be after its worker is ready.
        for pid in proxy.ready_workers(count) {
            eventually("the worker runs that many threads", || {
                serving_threads(pid) == threads as usize
            });
        }
    }
    load.finish();
}

#[test]
fn after_sigterm_it_is_not_ready_but_accepts_and_then_finishes_what_is_under_way() {
    let backend = Backend::echo();
    let mut proxy = Proxy::to(backend.address, json!({"shutdownDelay": "1h"}));
    let worker = proxy.ready_workers(1)[0];
    let mut slow = proxy.connect();
    let mut idle = proxy.connect();
    slow.write("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\nsl")
        .unwrap();
    signal(proxy.pid(), Signal::TERM);
    eventually("the proxy is not ready", || {
        Peer::connect(proxy.admin).unwrap().get("/readyz").status() == 503
    });
    assert_eq!(proxy.get("/").status(), 200);
    let kubelets_probe = |admin| Peer::connect(admin).unwrap().get("/readyz?while-accepting");
    assert_eq!(kubelets_probe(proxy.admin).status(), 200);

    // An interrupt cuts the delay short.
    signal(proxy.pid(), Signal::INT);
    assert!(idle.is_closed());
    assert!(Peer::connect(proxy.address).is_err());
    assert_eq!(kubelets_probe(proxy.admin).status(), 503);
    let response = slow.send("ow");
    assert!(response.text().ends_with("slow") && response.header("connection") == Some("close"));
    assert!(proxy.wait_for_exit().success());
    assert!(!Path::new(&format!("/proc/{worker}")).exists());
}

#[test]
fn a_state_folder_holds_one_proxy_at_a_time() {
    let mut proxy = Proxy::to(free_address(), json!({}));
    let second = proxy.run_command(Path::new(binary())).output().unwrap();
    assert!(
        String::from_utf8(second.stderr)
            .unwrap()
            .contains("another rota-proxy is running")
    );
    assert!(proxy.command("status", [""; 0]).status.success());

    signal(proxy.pid(), Signal::KILL);
    proxy.wait_for_exit();
    assert!(
        String::from_utf8(proxy.command("status", [""; 0]).stderr)
            .unwrap()
            .contains("cannot reach a running")
    );
    eventually("the orphaned worker lets go of the port", || {
        Peer::connect(proxy.address).is_err()
    });
    proxy.start(Path::new(binary()));
}

#[test]
fn a_core_dump_of_any_process_would_hold_none_of_its_keys() {
    let proxy = Proxy::to(free_address(), json!({}));
    for pid in [proxy.pid(), proxy.ready_workers(1)[0]] {
        let filter = fs::read_to_string(format!("/proc/{pid}/coredump_filter"));
        assert_eq!(filter.unwrap(), "00000000\n");
    }
}
