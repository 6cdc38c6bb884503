use std::collections::HashSet;
use std::fs;

use procfs::FromBufRead;
use proptest::prelude::*;
use rota_protocol::control::cpu_list;
use serde_json::{Value, json};

use super::limits::CpuLimits;
use super::topology::{Cpu, divide};
use super::*;
use crate::os::cgroup::{Cgroup, Version};

/// Numbers a machine's CPUs as Linux does on x86: one thread of each core, then their siblings.
fn machine(nodes: u32, cores_per_node: u32, threads: u32) -> Vec<Cpu> {
    let cores = nodes * cores_per_node;
    let cpu = |number| Cpu {
        node: number % cores / cores_per_node,
        core: number % cores,
        number,
    };
    (0..cores * threads).map(cpu).collect()
}

fn plan(workers: Value, cpuset: Vec<Cpu>, quota: Option<f64>, is_exclusive: bool) -> Plan {
    Plan::new(
        &serde_json::from_value(workers).unwrap(),
        &CpuLimits {
            cpuset,
            quota,
            is_exclusive,
        },
    )
}

fn threads(plan: &Plan) -> Vec<u32> {
    plan.slots.iter().map(|slot| slot.threads).collect()
}

fn parts(cpuset: &[Cpu], count: usize) -> Vec<String> {
    divide(cpuset, count).iter().map(cpu_list).collect()
}

#[test]
fn workers_are_sized_by_the_container_not_by_the_machine() {
    for (visible, quota, is_exclusive, expected) in [
        (128, Some(0.5), false, &[1][..]),
        (128, Some(2.0), false, &[1, 1]),
        (128, Some(5.5), false, &[3, 2]),
        (128, Some(24.0), false, &[6; 4]),
        (128, None, false, &[4; 4]),
        (32, Some(64.0), false, &[8; 4]),
        (32, None, true, &[8; 4]),
        (6, Some(6.0), true, &[2; 3]),
    ] {
        for pinning in ["Auto", "Cgroup"] {
            let plan = plan(
                json!({"pinning": pinning}),
                machine(1, visible, 1),
                quota,
                is_exclusive,
            );
            assert_eq!(
                threads(&plan),
                expected,
                "{visible} CPUs, a quota of {quota:?}"
            );
        }
    }
}

#[test]
fn pinned_workers_split_the_cpuset_and_have_a_thread_for_each_cpu() {
    for (pinning, is_exclusive) in [("Affinity", false), ("Cgroup", false), ("Auto", true)] {
        let plan = plan(
            json!({"pinning": pinning, "count": 2}),
            machine(1, 3, 2),
            None,
            is_exclusive,
        );
        assert_eq!(plan.unpinned, None);
        assert_eq!(
            plan.slots,
            [
                SlotPlan {
                    threads: 4,
                    cpus: vec![0, 1, 3, 4]
                },
                SlotPlan {
                    threads: 2,
                    cpus: vec![2, 5]
                }
            ]
        );
    }
}

#[test]
fn a_plan_without_pinning_gives_the_reason() {
    for (workers, reason) in [
        (json!({}), "the cpuset is shared"),
        (json!({"pinning": "None"}), "pinning is None"),
        (
            json!({"pinning": "Affinity", "count": 3}),
            "3 workers and only 2 CPUs",
        ),
        (
            json!({"pinning": "Cgroup", "count": 3}),
            "3 workers and only 2 CPUs",
        ),
    ] {
        let plan = plan(workers, machine(1, 2, 1), None, false);
        assert!(plan.unpinned.unwrap().contains(reason));
        let whole_cpuset = SlotPlan {
            threads: 1,
            cpus: vec![0, 1],
        };
        assert!(plan.slots.iter().all(|slot| *slot == whole_cpuset));
    }
}

#[test]
fn siblings_stay_together_while_there_are_enough_cores() {
    assert_eq!(parts(&machine(1, 4, 2), 2), ["0-1,4-5", "2-3,6-7"]);
    assert_eq!(parts(&machine(1, 4, 2), 3), ["0-1,4-5", "2,6", "3,7"]);
    assert_eq!(parts(&machine(1, 2, 2), 4), ["0", "2", "1", "3"]);
}

#[test]
fn a_worker_has_whole_nodes_or_a_part_of_one() {
    assert_eq!(parts(&machine(2, 4, 2), 2), ["0-3,8-11", "4-7,12-15"]);
    assert_eq!(
        parts(&machine(2, 4, 2), 3),
        ["0-3,8-11", "4-5,12-13", "6-7,14-15"]
    );
    assert_eq!(parts(&machine(3, 2, 1), 2), ["0-3", "4-5"]);
    let interleaved: Vec<_> = (0..8)
        .map(|number| Cpu {
            node: number % 2,
            core: number,
            number,
        })
        .collect();
    assert_eq!(parts(&interleaved, 4), ["0,2", "4,6", "1,3", "5,7"]);
}

#[test]
fn a_worker_spans_two_nodes_rather_than_getting_too_few_cpus() {
    assert_eq!(parts(&machine(2, 7, 1)[..8], 2), ["0-3", "4-7"]);
}

/// Generates a subset of a machine's CPUs, and two worker counts that fit into it.
fn cpuset_and_counts() -> impl Strategy<Value = (Vec<Cpu>, usize, usize)> {
    let machines = (1..4u32, 1..7u32, 1..3u32)
        .prop_map(|(nodes, cores, threads)| machine(nodes, cores, threads));
    let cpusets =
        machines.prop_flat_map(|cpus| proptest::sample::subsequence(cpus.clone(), 1..=cpus.len()));
    cpusets.prop_flat_map(|cpus| (Just(cpus.clone()), 1..=cpus.len(), 1..=cpus.len()))
}

fn are_disjoint(parts: &[Cpus]) -> bool {
    let mut seen = HashSet::new();
    parts.iter().flatten().all(|cpu| seen.insert(cpu))
}

proptest! {
    #[test]
    fn every_cpu_goes_to_one_worker_and_no_worker_gets_over_twice_as_many_as_another(
        (cpuset, count, _) in cpuset_and_counts()
    ) {
        let parts = divide(&cpuset, count);
        let sizes: Vec<_> = parts.iter().map(Cpus::len).collect();
        prop_assert!(are_disjoint(&parts));
        prop_assert!(sizes.len() == count);
        prop_assert!(sizes.iter().sum::<usize>() == cpuset.len());
        for size in &sizes {
            prop_assert!(sizes.iter().all(|other| *size <= 2 * other), "{sizes:?}");
        }
    }

    #[test]
    fn no_two_slots_share_a_cpu_while_the_worker_count_changes(
        (cpuset, before, after) in cpuset_and_counts()
    ) {
        let mut current = divide(&cpuset, before);
        let target = divide(&cpuset, after);
        current.resize(after, Cpus::new());
        for (slot, cpus) in transition::steps(current.clone(), &target) {
            prop_assert!(!cpus.is_empty());
            current[slot] = cpus;
            prop_assert!(are_disjoint(&current), "{current:?}");
        }
        prop_assert_eq!(current, target);
    }
}

/// Finds the cpuset cgroup. Each mount is a root, a mount point, and a type with its options.
fn find(cgroups: &str, mounts: &[(&str, &str, &str)]) -> Option<(Version, String)> {
    let line = |(root, point, kind): &(&str, &str, &str)| {
        format!("30 20 0:30 {root} {point} rw - {kind}\n")
    };
    let mounts =
        FromBufRead::from_buf_read(mounts.iter().map(line).collect::<String>().as_bytes()).unwrap();
    let found = Cgroup::find(
        "cpuset",
        &FromBufRead::from_buf_read(cgroups.as_bytes()).unwrap(),
        &mounts,
    )?;
    Some((found.version, found.folder.display().to_string()))
}

#[test]
fn the_own_cgroup_is_found_however_much_of_the_tree_is_mounted() {
    let v1 = "cgroup cgroup rw,cpuset";
    let v2 = "cgroup2 cgroup2 rw";
    assert_eq!(
        find("0::/pods/a", &[("/", "/cg", v2)]),
        Some((Version::V2, "/cg/pods/a".into()))
    );
    assert_eq!(
        find("0::/", &[("/", "/cg", v2)]),
        Some((Version::V2, "/cg".into()))
    );
    let hybrid = [
        ("/pods/a", "/cg/cpuset", v1),
        ("/", "/cg/cpu", "cgroup cgroup rw,cpu"),
        ("/", "/cg/unified", v2),
    ];
    assert_eq!(
        find("3:cpuset:/pods/a\n2:cpu:/\n0::/", &hybrid),
        Some((Version::V1, "/cg/cpuset".into()))
    );

    assert_eq!(find("3:cpuset:/pods/ab\n0::/", &hybrid), None);
    assert_eq!(find("0::/", &[("/../..", "/cg", v2)]), None);
    assert_eq!(find("0::/../b", &[("/", "/cg", v2)]), None);
}

#[test]
fn the_throttled_time_is_read_in_the_unit_of_each_cgroup_version() {
    for (version, line) in [
        (Version::V1, "throttled_time 1500000000"),
        (Version::V2, "throttled_usec 1500000"),
    ] {
        let top = tempfile::tempdir().unwrap();
        fs::write(
            top.path().join("cpu.stat"),
            format!("nr_throttled 7\n{line}\n"),
        )
        .unwrap();
        let cgroup = Cgroup {
            version,
            folder: top.path().join("worker"),
            mount_point: top.path().into(),
        };
        assert_eq!(cgroup.throttled().unwrap().as_millis(), 1500);
    }
}

#[test]
fn the_quota_is_the_lowest_of_the_cgroup_and_its_ancestors() {
    let quota = |version, files: &[(&str, &str)]| {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("a");
        fs::create_dir(&folder).unwrap();
        for (name, text) in files {
            fs::write(top.path().join(name), format!("{text}\n")).unwrap();
        }
        Cgroup {
            version,
            folder,
            mount_point: top.path().into(),
        }
        .quota()
    };
    assert_eq!(quota(Version::V2, &[("a/cpu.max", "max 100000")]), None);
    assert_eq!(
        quota(Version::V2, &[("cpu.max", "200000 100000")]),
        Some(2.0)
    );
    assert_eq!(
        quota(
            Version::V2,
            &[("cpu.max", "50000 100000"), ("a/cpu.max", "200000 100000")]
        ),
        Some(0.5)
    );
    assert_eq!(
        quota(
            Version::V1,
            &[
                ("a/cpu.cfs_quota_us", "-1"),
                ("a/cpu.cfs_period_us", "100000")
            ]
        ),
        None
    );
    assert_eq!(
        quota(
            Version::V1,
            &[
                ("a/cpu.cfs_quota_us", "50000"),
                ("a/cpu.cfs_period_us", "100000")
            ]
        ),
        Some(0.5)
    );
}
