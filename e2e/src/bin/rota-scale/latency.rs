//! The time from the API server accepting a new route until that route serves requests.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hyper::StatusCode;
use rota_e2e::api::{self, Api, Call};
use rota_e2e::client::{self, Connection};
use rota_e2e::cluster::Cluster;
use rota_e2e::wait;
use tokio::task::JoinSet;

use crate::routes::RouteKind;

const SAMPLES: usize = 51;
/// The pause between two requests for the new route. Polling more often would take CPU time from
/// what is being measured.
const POLL: Duration = Duration::from_millis(4);
/// The pause between two routes, in which the operator writes the statuses for the previous one.
const PAUSE: Duration = Duration::from_millis(300);

pub fn of_a_new_route(cluster: &Cluster, api: &Api, kind: RouteKind) -> Result<()> {
    let addresses = cluster.addresses()?;
    wait_for_route(cluster, api, kind, "warm-up")?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut times = Vec::new();
    for sample in 0..SAMPLES {
        std::thread::sleep(PAUSE);
        let name = format!("new-{sample}");
        let mut polls = JoinSet::new();
        let connections = runtime.block_on(open(&addresses))?;
        api.send([Call::create(&kind.route(cluster, &name, "web"))])?;
        let accepted = Instant::now();
        for connection in connections {
            polls.spawn_on(poll(connection, name.clone(), accepted), runtime.handle());
        }
        let on_each_node = runtime
            .block_on(polls.join_all())
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        times.extend(on_each_node.into_iter().max());
    }
    times.sort();
    let [median, high, longest] =
        [SAMPLES / 2, SAMPLES * 9 / 10, SAMPLES - 1].map(|rank| times[rank]);
    println!(
        "  a new route answers on every node: median {median:.1?}, 90% {high:.1?}, \
         longest {longest:.1?}"
    );
    Ok(())
}

/// Creates a route to the backend, and waits until every node serves it.
pub fn wait_for_route(cluster: &Cluster, api: &Api, kind: RouteKind, name: &str) -> Result<()> {
    api.send([Call::create(&kind.route(cluster, name, "web"))])?;
    cluster.addresses()?.into_iter().try_for_each(|address| {
        wait::until("a new route serves", || {
            client::send(address, api::request_for(name)?)?
                .backend("")
                .map(drop)
        })
    })
}

async fn open(addresses: &[SocketAddr]) -> Result<Vec<Connection>> {
    let mut connections = Vec::new();
    for &address in addresses {
        let mut connection = Connection::open(address).await?;
        connection
            .send(api::request_for("web")?)
            .await?
            .backend("")?;
        connections.push(connection);
    }
    Ok(connections)
}

async fn poll(mut connection: Connection, name: String, accepted: Instant) -> Result<Duration> {
    loop {
        let response = connection.send(api::request_for(&name)?).await?;
        if response.status != StatusCode::NOT_FOUND {
            return response.backend("").map(|_| accepted.elapsed());
        }
        ensure!(
            accepted.elapsed() < wait::TIMEOUT,
            "the route {name} never served"
        );
        tokio::time::sleep(POLL).await;
    }
}
