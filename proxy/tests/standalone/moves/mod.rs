//! Every kind of connection outlives its worker, and neither its client nor its backend notices.
//!
//! A `Site` is a proxy with its backends, and a `Traffic` is one kind of client. Each long request
//! is a `Call` with a `Flow` in either direction, whose bytes are checked as they arrive.

mod backend;
mod call;
mod client;
mod crashes;
mod fault;
mod flow;
mod site;
mod traffic;
mod transport;
mod websocket;

use std::iter::repeat_n;

use serde_json::json;

use self::site::Site;
use self::traffic::{IdleClients, Mix};
use self::transport::Transport;
use crate::harness::binary;

/// A site with traffic that must not be disturbed.
struct Undisturbed {
    traffic: Mix,
    site: Site,
    backend_connections: Vec<(String, usize)>,
}

impl Undisturbed {
    fn start(workers: usize, traffic: impl FnOnce(&Site) -> Mix) -> Self {
        let site = Site::start(workers);
        let mut run = Self {
            traffic: traffic(&site),
            backend_connections: site.backend_connections(),
            site,
        };
        run.check("at the start");
        run
    }

    fn check(&mut self, when: &str) {
        self.site.mark_flows();
        for traffic in &mut self.traffic {
            traffic.step(&self.site);
            self.site.faults.assert_none(when);
        }
        self.site.assert_no_backend_saw_a_close(when);
        let connections = self.site.backend_connections();
        assert_eq!(connections, self.backend_connections, "{when}");
    }

    fn finish(mut self) {
        for mut traffic in self.traffic.drain(..) {
            traffic.finish(&self.site);
            self.site.faults.assert_none("at the end");
        }
        self.site.assert_each_call_is_whole_and_logged_once();
    }
}

#[test]
fn every_connection_is_kept_through_twenty_upgrades_and_through_rollbacks() {
    let mut run = Undisturbed::start(2, traffic::everything);
    let releases = ["a", "b"].map(|name| run.site.proxy.stage(name));
    for (round, release) in (1..=20).zip(releases.iter().cycle()) {
        run.site.upgrade(release, None);
        run.check(&format!("after upgrade {round}"));
    }

    let [canary, current] = &releases;
    run.site.upgrade(canary, Some(1));
    run.check("with a canary");
    run.site.upgrade(current, None);
    run.check("after the canary was cancelled");

    // The second fails only as a supervisor, when its workers have all the connections.
    let only_a_worker = format!("[ \"$1\" = worker ] && exec {} worker", binary());
    for (name, script) in [("exits", "exit 3"), ("only-a-worker", &only_a_worker)] {
        let proxy = &run.site.proxy;
        proxy.fail_to_upgrade(name, &format!("#!/bin/sh\n{script}"));
        proxy.assert_all_run(2, current);
        run.check(&format!("after the release {name} was rolled back"));
    }
    run.finish();
}

#[test]
fn every_connection_is_kept_when_the_number_of_workers_changes() {
    let mut run = Undisturbed::start(2, traffic::both_sides);
    for count in [1, 3] {
        run.site.proxy.reload(json!({"workers": {"count": count}}));
        run.site.proxy.ready_workers(count);
        run.check(&format!("with {count} workers"));
    }
    run.finish();
}

#[test]
fn every_connection_is_kept_when_a_pods_only_worker_is_replaced() {
    let mut run = Undisturbed::start(1, traffic::both_sides);
    for name in ["a", "b"] {
        run.site.upgrade(&run.site.proxy.stage(name), None);
        run.check(&format!("after the upgrade to {name}"));
    }
    run.finish();
}

fn assert_a_canary_gets_its_share(traffic: impl FnOnce(&Site) -> Mix) {
    let mut run = Undisturbed::start(2, traffic);
    let canary = run.site.proxy.stage("canary");
    run.site.upgrade(&canary, Some(1));
    // No client connects meanwhile, so the canary has only those that were moved to it.
    run.site
        .proxy
        .until("each worker has a third of the clients", |status| {
            let counts = || status.workers.iter().map(|worker| worker.connections);
            counts().all(|count| count > 0 && 3 * count >= counts().sum())
        });
    run.check("with a canary");
    run.finish();
}

#[test]
fn a_held_canary_gets_its_share_of_idle_tls_clients_and_of_idle_http2_clients() {
    for transport in [Transport::Http1Tls, Transport::Http2Tls] {
        assert_a_canary_gets_its_share(|site| {
            vec![Box::new(IdleClients::start(site, repeat_n(transport, 60)))]
        });
    }
}

#[test]
fn a_held_canary_gets_its_share_of_clients_with_every_kind_of_stream() {
    assert_a_canary_gets_its_share(traffic::both_sides);
}
