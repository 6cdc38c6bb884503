//! The routes, pools, Services and endpoints that fill the cluster.
//!
//! Nothing dials those endpoints: no request names their hosts, and their pools have no health
//! check and no `min`. Their addresses are in kind's pod range, in a part that no node owns.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use rota_e2e::api::{self, Api, Call};
use rota_e2e::cluster::Cluster;
use rota_e2e::fleet::Fleet;
use rota_e2e::wait;
use serde_json::{Value, json};

use crate::routes::RouteKind;

const FIRST_ADDRESS: u32 = Ipv4Addr::new(10, 244, 128, 1).to_bits();
const SPARE_ADDRESSES: u32 = Ipv4Addr::new(10, 244, 240, 1).to_bits();
const ENDPOINTS_PER_ROUTE: usize = 2;

pub struct Objects<'a> {
    cluster: &'a Cluster,
    api: &'a Api,
    kind: RouteKind,
    routes_per_pool: usize,
    routes: usize,
}

impl<'a> Objects<'a> {
    pub fn new(
        cluster: &'a Cluster,
        api: &'a Api,
        kind: RouteKind,
        routes_per_pool: usize,
    ) -> Self {
        Self {
            cluster,
            api,
            kind,
            routes_per_pool,
            routes: 0,
        }
    }

    /// Adds routes until there are `routes`, and waits until the operator has nothing left to
    /// write.
    pub fn grow_to(&mut self, routes: usize) -> Result<()> {
        let routes = routes.max(self.routes);
        let pools =
            self.routes.div_ceil(self.routes_per_pool)..routes.div_ceil(self.routes_per_pool);
        let pool = |index| self.kind.pool(self.cluster, &name(index));
        let route = |index| {
            self.kind.route(
                self.cluster,
                &name(index),
                &name(index / self.routes_per_pool),
            )
        };
        self.api.send(
            pools
                .clone()
                .flat_map(|index| [service(index), self.slice(index, None)])
                .map(create),
        )?;
        self.api.send(pools.clone().filter_map(pool).map(create))?;
        self.api
            .send((self.routes..routes).map(route).map(create))?;
        self.routes = routes;
        for [kind, place, condition] in self.kind.last_conditions() {
            self.wait_for_all(kind, place, condition)?;
        }
        Fleet(self.cluster).wait_until_ready()?;
        let endpoints = pools.end * self.routes_per_pool * ENDPOINTS_PER_ROUTE;
        println!(
            "\n{routes} routes, {} pools and Services, {endpoints} endpoints",
            pools.end
        );
        Ok(())
    }

    fn wait_for_all(&self, kind: &str, place: &str, condition: &str) -> Result<()> {
        let query = format!(
            r#"get {kind} -o custom-columns=:.status{place}.conditions[?(@.type=="{condition}")].status"#
        );
        let mut fewest = usize::MAX;
        while fewest > 0 {
            fewest = wait::until(&format!("more {kind} are {condition}"), || {
                let left = self
                    .cluster
                    .kubectl(&query)?
                    .split_whitespace()
                    .filter(|status| *status != "True")
                    .count();
                ensure!(left < fewest, "{left} are not");
                Ok(left)
            })?;
            // Listing thousands costs the API server as much as the writes that are being waited
            // for.
            std::thread::sleep(std::time::Duration::from_millis(
                fewest.min(2000) as u64 * 5,
            ));
        }
        Ok(())
    }

    /// Gives one endpoint an address that it has not had before.
    pub fn move_endpoint(&self, round: usize) -> Result<()> {
        let pools = self.routes.div_ceil(self.routes_per_pool);
        let address = SPARE_ADDRESSES + (round + self.routes % 1009) as u32;
        self.api
            .send([Call::patch(&self.slice(round * 7 % pools, Some(address)))])
    }

    /// Gives one route a path that it has not had before.
    pub fn edit_route(&self, round: usize) -> Result<()> {
        let index = round * 7 % self.routes;
        let pool = name(index / self.routes_per_pool);
        let mut route = self.kind.route(self.cluster, &name(index), &pool);
        let prefix = format!("/{}-{round}", self.routes);
        self.kind.set_prefix(&mut route, &prefix);
        self.api.send([Call::patch(&route)])
    }

    fn slice(&self, index: usize, first: Option<u32>) -> Value {
        let count = self.routes_per_pool * ENDPOINTS_PER_ROUTE;
        let mut addresses: Vec<_> = (index * count..)
            .take(count)
            .map(|number| FIRST_ADDRESS + number as u32)
            .collect();
        addresses[0] = first.unwrap_or(addresses[0]);
        let endpoint = |address| {
            json!({
                "addresses": [Ipv4Addr::from_bits(address)],
                "conditions": {"ready": true},
            })
        };
        // The second label makes kube-proxy, which shares the machine, ignore the slice.
        let labels = json!({
            "kubernetes.io/service-name": name(index),
            "service.kubernetes.io/headless": "",
        });
        let fields = json!({
            "metadata": {"labels": labels},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8000}],
            "endpoints": addresses.into_iter().map(endpoint).collect::<Value>(),
        });
        api::object(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            "default",
            &name(index),
            fields,
        )
    }
}

fn create(object: Value) -> Call {
    Call::create(&object)
}

fn name(index: usize) -> String {
    format!("site-{index}")
}

fn service(index: usize) -> Value {
    let spec = json!({"clusterIP": "None", "ports": [{"name": "http", "port": 80}]});
    api::object(
        "v1",
        "Service",
        "default",
        &name(index),
        json!({"spec": spec}),
    )
}
