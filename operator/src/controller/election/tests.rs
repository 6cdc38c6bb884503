//! Replicas against a fake API server that holds one Lease, on a paused clock.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use hyper::{Method, Request, Response};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};

use super::*;

#[derive(Default)]
struct State {
    lease: Option<Value>,
    writes: u32,
    /// The replicas that believe that they lead.
    leaders: Vec<&'static str>,
    max_leaders: usize,
    elections: u32,
}

/// The network between one replica and the API server.
#[derive(Clone, Copy, Default)]
struct Network {
    request_delay: Duration,
    response_delay: Duration,
    refuses: bool,
}

impl State {
    fn respond(&mut self, method: &Method, mut sent: Value) -> Result<Value, (u16, &'static str)> {
        let version = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
        match (method, &self.lease) {
            (&Method::GET, Some(lease)) => return Ok(lease.clone()),
            (&Method::GET | &Method::PUT, None) => return Err((404, "NotFound")),
            (_, Some(lease)) if version(lease) != version(&sent) => return Err((409, "Conflict")),
            _ => self.writes += 1,
        }
        sent["metadata"]["resourceVersion"] = self.writes.to_string().into();
        Ok(self.lease.insert(sent).clone())
    }
}

#[derive(Clone, Default)]
struct Cluster(Arc<Mutex<State>>);

struct Replica {
    network: watch::Sender<Network>,
    stop: oneshot::Sender<()>,
}

impl Cluster {
    fn client(&self, network: watch::Receiver<Network>) -> Client {
        let state = self.0.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let state = state.clone();
            let network = *network.borrow();
            // A request still reaches the server if its sender times out.
            let exchange = tokio::spawn(async move {
                let (head, body) = request.into_parts();
                let sent = serde_json::from_slice(&body.collect_bytes().await.unwrap())
                    .unwrap_or_default();
                sleep(network.request_delay).await;
                let result = if network.refuses {
                    Err((403, "Forbidden"))
                } else {
                    state.lock().unwrap().respond(&head.method, sent)
                };
                sleep(network.response_delay).await;
                let (code, body) = match result {
                    Ok(lease) => (200, lease),
                    Err((code, reason)) => (
                        code,
                        json!({"status": "Failure", "code": code, "reason": reason}),
                    ),
                };
                Response::builder()
                    .status(code)
                    .body(Body::from(body.to_string().into_bytes()))
                    .unwrap()
            });
            async { Ok::<_, Infallible>(exchange.await.unwrap()) }
        });
        Client::new(service, "rota-system")
    }

    fn start(&self, name: &'static str) -> Replica {
        let network = watch::Sender::new(Network {
            request_delay: Duration::from_millis(5),
            ..Network::default()
        });
        let mut election = Election::enter(
            Api::default_namespaced(self.client(network.subscribe())),
            name.into(),
            Default::default(),
        );
        let state = self.0.clone();
        let (stop, stopped) = oneshot::channel();
        tokio::spawn(async move {
            let step_down = || state.lock().unwrap().leaders.retain(|other| *other != name);
            let elections = async {
                loop {
                    election.won().await;
                    {
                        let mut state = state.lock().unwrap();
                        state.leaders.push(name);
                        state.elections += 1;
                        state.max_leaders = state.max_leaders.max(state.leaders.len());
                    }
                    election.lost().await;
                    step_down();
                }
            };
            tokio::select! {
                _ = elections => {}
                _ = stopped => step_down(),
            }
            election.leave().await;
        });
        Replica { network, stop }
    }

    /// Starts two replicas, of which `a` leads and `b` stands by.
    async fn with_two() -> (Self, Replica, Replica) {
        let cluster = Self::default();
        let a = cluster.start("a");
        assert_eq!(cluster.leaders_after(RETRY_PERIOD).await, ["a"]);
        let b = cluster.start("b");
        assert_eq!(cluster.leaders_after(4 * LEASE_DURATION).await, ["a"]);
        (cluster, a, b)
    }

    async fn leaders_after(&self, time: Duration) -> Vec<&'static str> {
        sleep(time).await;
        let state = self.0.lock().unwrap();
        assert!(state.max_leaders <= 1, "two replicas led at once");
        state.leaders.clone()
    }
}

#[tokio::test(start_paused = true)]
async fn of_replicas_that_start_together_one_leads_and_stays() {
    let cluster = Cluster::default();
    let _replicas = ["a", "b", "c"].map(|name| cluster.start(name));
    assert_eq!(cluster.leaders_after(10 * LEASE_DURATION).await.len(), 1);
    assert_eq!(cluster.0.lock().unwrap().elections, 1);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_leaves_is_followed_at_once_and_a_standby_that_leaves_changes_nothing() {
    let (cluster, a, _b) = Cluster::with_two().await;
    drop(cluster.start("c").stop);
    assert_eq!(cluster.leaders_after(LEASE_DURATION).await, ["a"]);
    drop(a.stop);
    assert_eq!(cluster.leaders_after(2 * RETRY_PERIOD).await, ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_before_another_starts_and_can_be_elected_again() {
    let refused = Network {
        refuses: true,
        ..Network::default()
    };
    let silent = Network {
        request_delay: 100 * LEASE_DURATION,
        ..Network::default()
    };
    for fault in [refused, silent] {
        let (cluster, a, b) = Cluster::with_two().await;
        let healthy = a.network.send_replace(fault);
        assert!(cluster.leaders_after(RENEW_DEADLINE).await.is_empty());
        assert_eq!(
            cluster
                .leaders_after(LEASE_DURATION - RENEW_DEADLINE + 2 * RETRY_PERIOD)
                .await,
            ["b"]
        );
        a.network.send_replace(healthy);
        drop(b.stop);
        assert_eq!(
            cluster.leaders_after(TIMEOUT + 2 * RETRY_PERIOD).await,
            ["a"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_fault_or_a_deleted_lease_does_not_change_the_leader() {
    let (cluster, a, _b) = Cluster::with_two().await;
    let healthy = a.network.send_replace(Network {
        refuses: true,
        ..Network::default()
    });
    cluster.0.lock().unwrap().lease = None;
    sleep(RENEW_DEADLINE / 2).await;
    a.network.send_replace(healthy);
    assert_eq!(cluster.leaders_after(4 * LEASE_DURATION).await, ["a"]);
    assert_eq!(cluster.0.lock().unwrap().elections, 1);
}

#[tokio::test(start_paused = true)]
async fn two_never_lead_at_once_however_late_requests_and_responses_arrive() {
    let cluster = Cluster::default();
    let replicas = ["a", "b", "c"].map(|name| cluster.start(name));
    // A linear congruential generator, so that every run is the same.
    let mut seed = 1_u64;
    let mut below = |limit: u64| {
        seed = seed
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (seed >> 33) % limit
    };
    for _ in 0..600 {
        let [request_delay, response_delay] = [(); 2]
            .map(|()| [10, 10, 1_500, 30_000][below(4) as usize])
            .map(&mut below)
            .map(Duration::from_millis);
        replicas[below(3) as usize].network.send_replace(Network {
            request_delay,
            response_delay,
            refuses: below(8) == 0,
        });
        cluster
            .leaders_after(Duration::from_millis(below(8_000)))
            .await;
    }
    for replica in &replicas {
        replica.network.send_replace(Network::default());
    }
    assert_eq!(cluster.leaders_after(4 * LEASE_DURATION).await.len(), 1);
    assert!(cluster.0.lock().unwrap().elections > 20);
}
