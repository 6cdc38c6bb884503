use super::*;

const MIB: usize = 1 << 20;

/// Makes the budgets of two workers, with 200 MiB for both and 1,000 descriptors each.
fn two_workers() -> [Arc<Budget>; 2] {
    let pod = SharedCounters::open(SharedCounters::create().unwrap()).unwrap();
    [&[][..], &[1]].map(|taken| {
        let budget = Budget::new(pod, pod.worker(pod.assign(taken).unwrap()), 1000);
        set_memory(&budget, 300, 0);
        budget
    })
}

fn set_memory(budget: &Budget, limit_mib: u64, used_mib: u64) {
    budget.set_memory(MemoryReading {
        limit: limit_mib << 20,
        used: used_mib << 20,
    });
}

fn open(budget: &Arc<Budget>, pool: &str, client: &str) -> Charge {
    let owner = Owner {
        pool,
        route: pool,
        client: client.parse().unwrap(),
    };
    Charge::new(budget, owner)
}

fn bytes(bytes: usize) -> Usage {
    Usage {
        bytes,
        descriptors: 0,
    }
}

/// Takes `usage` for each of `owners` that is admitted.
fn fill(
    budget: &Arc<Budget>,
    usage: Usage,
    owners: impl Fn(u32) -> (String, String),
) -> Vec<Charge> {
    let charges = (0..2000).map(owners).filter_map(|(pool, client)| {
        let mut charge = open(budget, &pool, &client);
        charge.admit().ok()?;
        charge.set(usage).ok()?;
        Some(charge)
    });
    charges.collect()
}

fn refusal(charge: &Charge) -> String {
    charge.admit().unwrap_err().to_string()
}

#[test]
fn a_client_that_takes_all_it_can_leaves_room_for_the_others_of_its_pool() {
    let [budget, _] = two_workers();
    let held = fill(&budget, bytes(MIB), |n| {
        ("a/web".into(), format!("2001:db8::{n:x}"))
    });
    assert_eq!(held.len(), 142);
    assert_eq!(
        refusal(&held[0]),
        "the client 2001:db8:: has more than its share of the memory: raise the container's \
         memory limit"
    );
    assert!(open(&budget, "a/web", "192.0.2.1").admit().is_ok());
    assert!(open(&budget, "a/api", "2001:db8::1").admit().is_ok());
}

#[test]
fn several_heavy_clients_that_grow_until_they_are_cut_leave_room_for_a_light_one() {
    let [budget, _] = two_workers();
    let step = 64 << 10;
    let mut held = fill(&budget, bytes(step), |n| {
        ("a/web".into(), format!("192.0.2.{}", n % 5))
    });
    held.retain_mut(|charge| charge.set(bytes(4 * step)).is_ok());
    assert!(held.len() < 2000 && held.iter().all(|it| it.admit().is_err()));
    let mut light = open(&budget, "a/web", "198.51.100.1");
    assert!(light.admit().is_ok() && light.set(bytes(step)).is_ok());
}

#[test]
fn a_sudden_shortage_does_not_refuse_those_who_use_little() {
    let [budget, _] = two_workers();
    let _held = fill(&budget, bytes(MIB), |_| {
        ("a/web".into(), "192.0.2.1".into())
    });
    set_memory(&budget, 205, 0);
    assert!(budget.supply(Limit::Memory).free < 0);
    assert!(open(&budget, "a/web", "192.0.2.2").admit().is_err());
    for pool in ["a/api", "b/web", "web"] {
        assert!(open(&budget, pool, "192.0.2.1").admit().is_ok(), "{pool}");
    }
}

#[test]
fn many_clients_of_a_pool_leave_room_for_other_pools_and_many_pools_for_other_namespaces() {
    let [budget, _] = two_workers();
    let client = |n: u32| format!("2001:db8:{n:x}::");
    let size = bytes(256 << 10);
    let of_pool = fill(&budget, size, |n| ("a/web".into(), client(n)));
    assert!(of_pool.len() < 800 && of_pool[0].admit().is_err());
    assert!(open(&budget, "a/api", "192.0.2.1").admit().is_ok());

    let _of_namespace = fill(&budget, size, |n| (format!("a/{n}"), client(n)));
    assert!(refusal(&of_pool[0]).starts_with("the namespace \"a\""));
    let other = fill(&budget, size, |_| ("b/web".into(), client(0)));
    assert!(other.len() >= 8, "{}", other.len());
}

#[test]
fn a_pool_that_is_full_of_light_clients_refuses_new_ones_before_it_cuts_any() {
    let [budget, _] = two_workers();
    let client = |n| ("web".into(), format!("2001:db8:{n:x}::"));
    let mut held = fill(&budget, bytes(128 << 10), client);
    assert!(open(&budget, "web", "192.0.2.1").admit().is_err());
    let grown = held
        .iter_mut()
        .map_while(|it| it.set(bytes(160 << 10)).ok());
    assert!((150..250).contains(&grown.count()));
    assert!(open(&budget, "api", "192.0.2.1").admit().is_ok());
}

#[test]
fn descriptors_are_shared_in_the_same_way() {
    let [budget, _] = two_workers();
    let usage = Usage {
        bytes: 0,
        descriptors: 1,
    };
    let held = fill(&budget, usage, |_| ("web".into(), "192.0.2.1".into()));
    assert_eq!(held.len(), 754);
    assert_eq!(held[0].admit().unwrap_err().limit, Limit::Descriptors);
    assert!(open(&budget, "api", "192.0.2.1").admit().is_ok());
}

#[test]
fn no_client_pool_or_namespace_takes_the_last_connections() {
    let [budget, _] = two_workers();
    budget.set_max_connections(900);
    let mut held = Vec::new();
    let mut connect_all = |owners: fn(u32) -> (String, String)| {
        for (pool, client) in (0..).map(owners) {
            let request = open(&budget, &pool, &client);
            if let Err(error) = request.admit_connection() {
                return (held.len(), error.to_string());
            }
            budget.own.add_connection();
            held.push(Charge::of_connection(
                &budget,
                Owner::unrouted(request.client()),
            ));
            held.last_mut().unwrap().follow(&request);
        }
        unreachable!()
    };
    let (count, error) = connect_all(|_| ("a/web".into(), "192.0.2.1".into()));
    assert!(
        count == 888 && error.starts_with("the client 192.0.2.1 "),
        "{count} {error}"
    );
    let (count, error) = connect_all(|n| ("a/web".into(), format!("2001:db8:{n:x}::")));
    assert!(
        count == 895 && error.starts_with("the traffic to \"a/web\" "),
        "{count} {error}"
    );
    let (count, error) = connect_all(|n| (format!("a/{n}"), "192.0.2.1".into()));
    assert!(
        count == 898 && error.starts_with("the namespace \"a\" "),
        "{count} {error}"
    );
    assert!(
        open(&budget, "b/web", "192.0.2.1")
            .admit_connection()
            .is_ok()
    );

    held.truncate(1);
    assert!(
        open(&budget, "a/web", "192.0.2.1")
            .admit_connection()
            .is_ok()
    );
}

#[test]
fn work_that_was_admitted_is_cut_only_if_it_grows_far_past_the_share() {
    let [budget, _] = two_workers();
    let mut held = fill(&budget, bytes(MIB), |_| ("web".into(), "192.0.2.1".into()));
    assert!(held[0].is_tight() && !held[0].is_exceeded());
    assert!(held[0].set(bytes(30 * MIB)).is_ok());
    assert!(held[1].set(bytes(20 * MIB)).is_err());
    assert!(held[2].set(bytes(MIB)).is_ok(), "it has not grown");

    let mut moved = open(&budget, "web", "192.0.2.1");
    moved.inherit();
    assert!(moved.set(bytes(MIB)).is_ok());
    assert!(moved.set(bytes(2 * MIB)).is_err());
}

#[test]
fn workers_share_the_memory_and_get_back_what_ends_or_what_a_dead_worker_held() {
    let [first, second] = two_workers();
    let take = |budget| fill(budget, bytes(MIB), |_| ("web".into(), "192.0.2.1".into()));
    let held = take(&first);
    assert_eq!(take(&second).len(), 37);
    drop(held);
    assert_eq!(
        (first.accounts.len(), first.used.get()),
        (0, Amount::default())
    );

    let held = take(&second);
    assert_eq!(held.len(), 151);
    second.own.clear();
    assert_eq!(take(&first).len(), 151);
}

#[test]
fn a_charge_follows_its_connection_to_another_owner() {
    let [budget, _] = two_workers();
    let mut charge = open(&budget, "a/web", "192.0.2.1");
    charge.set(bytes(170 * MIB)).unwrap();
    let before = open(&budget, "a/web", "192.0.2.1");
    charge.set_owner(Owner::unrouted(charge.client()));
    assert!(before.admit().is_ok() && charge.admit().is_err());
}

#[test]
fn memory_that_no_charge_covers_shrinks_the_budget() {
    let [budget, _] = two_workers();
    let capacity_after = |used| {
        set_memory(&budget, 300, used);
        budget.capacity_kib.load(Relaxed) >> 10
    };
    assert_eq!([50, 50].map(capacity_after), [200, 150]);
    let mut charge = open(&budget, "web", "192.0.2.1");
    charge.set(bytes(100 * MIB)).unwrap();
    assert_eq!(capacity_after(150), 150, "the charge covers the rise");
    assert_eq!([180, 180].map(capacity_after), [150, 120]);
    assert_eq!(capacity_after(140), 160, "a peak leaves no trace");
    drop(charge);
    assert_eq!([290, 290].map(capacity_after), [160, 300 / 16]);
}
