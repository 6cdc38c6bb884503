//! What one endpoint's trouble costs a pool that has thousands.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use rota_protocol::config::BackendAddresses;
use serde_json::json;

use super::*;
use crate::ipc::{Discovered, HealthChange};
use crate::upstream::pool::Registry;

const SIZE: u32 = 2_000;

fn nth_address(number: u32) -> SocketAddr {
    let first = u32::from(Ipv4Addr::new(198, 18, 0, 1));
    SocketAddr::from((Ipv4Addr::from(first + number), 80))
}

async fn start_large() -> (Registry, Arc<Pool>) {
    let backends = (0..SIZE).map(|number| json!({"address": nth_address(number)}));
    let pool = settings(json!({
        "backends": Vec::from_iter(backends),
        "loadBalancing": {"algorithm": "RoundRobin"},
        "ejection": {"consecutiveFailures": 1, "duration": "10s"},
    }));
    let mut registry = Registry::new(0);
    registry.configure(
        [("web".to_owned(), pool)].into_iter(),
        BTreeMap::new(),
        BackendAddresses::default(),
        Discovered::default(),
    );
    registry.stop_expecting();
    let pool = registry.get("web").unwrap().clone();
    take_visits(&pool).await;
    (registry, pool)
}

/// Returns how many endpoints the maintenance task has visited since the last call.
async fn take_visits(pool: &Pool) -> usize {
    run_tasks().await;
    std::mem::take(&mut pool.shared.state.lock().schedule.visits)
}

fn addresses_in_use(pool: &Pool) -> BTreeSet<SocketAddr> {
    let next = |_| lease_of(&mut granted(pool, &get())).target.address;
    (0..SIZE).map(next).collect()
}

#[tokio::test(start_paused = true)]
async fn a_change_of_health_visits_only_its_own_endpoint() {
    let (mut registry, pool) = start_large().await;
    for is_healthy in [false, true] {
        registry.set_health(&HealthChange {
            pool: "web".into(),
            target_id: nth_address(7).to_string(),
            is_healthy,
        });
        assert_eq!(take_visits(&pool).await, 1);
        let in_use = addresses_in_use(&pool);
        assert_eq!(in_use.contains(&nth_address(7)), is_healthy);
        assert_eq!(in_use.len() as u32, SIZE - u32::from(!is_healthy));
    }
}

#[tokio::test(start_paused = true)]
async fn an_ejection_and_its_end_visit_only_the_ejected_endpoint() {
    let (_registry, pool) = start_large().await;
    for _ in 0..SIZE / 2 {
        lease_of(&mut granted(&pool, &get())).outcome = Outcome::Failed;
        assert_eq!(take_visits(&pool).await, 1);
        advance_ms(1).await;
    }
    assert_eq!(addresses_in_use(&pool).len() as u32, SIZE / 2);

    advance_ms(10_000).await;
    assert!(take_visits(&pool).await <= SIZE as usize);
    assert_eq!(addresses_in_use(&pool).len() as u32, SIZE);
}
