//! The proxy with the volumes of a pod, and with the mount options of a hardened machine.

use std::fs;

use rota_protocol::boot_parts::PartIndex;
use rota_protocol::pod::{BOOT_INDEX, BOOT_OUTGROWN};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Backend, Load, Proxy, binary, eventually, signal};
use crate::pod::{Pod, in_namespaces};

#[test]
fn a_pod_on_an_outgrown_boot_secret_is_not_ready_until_the_operator_has_spoken() {
    let mut outgrown = Pod::new();
    let mut whole = Pod::new();
    fs::write(outgrown.proxy.path("boot").join(BOOT_OUTGROWN), "").unwrap();
    outgrown.start(binary(), true);
    whole.start(binary(), true);
    whole.proxy.until(
        "the pod that started later has stopped waiting for the operator",
        |status| status.ready,
    );
    assert!(!outgrown.proxy.status().ready);
    outgrown.publish("current");
    outgrown
        .proxy
        .until("the pod is ready", |status| status.ready);
}

#[test]
fn a_pod_starts_without_the_operator_on_a_config_in_parts_unless_a_part_is_missing() {
    let start = |missing: usize| {
        let mut pod = Pod::new();
        let (index, parts) = PartIndex::split(pod.config("in parts")).unwrap();
        let boot = pod.proxy.path("boot");
        fs::write(boot.join(BOOT_OUTGROWN), "").unwrap();
        fs::write(boot.join(BOOT_INDEX), json!(index).to_string()).unwrap();
        for (name, content) in parts.into_iter().skip(missing) {
            fs::write(pod.proxy.path("parts").join(name), content).unwrap();
        }
        pod.start(binary(), true);
        pod
    };
    let incomplete = start(1);
    let complete = start(0);
    complete
        .proxy
        .until("the pod that started later is ready", |status| status.ready);
    assert_eq!(complete.proxy.status().config_revision, "in parts");
    let status = incomplete.proxy.status();
    assert_eq!((status.ready, &*status.config_revision), (false, "boot"));
}

#[test]
fn a_pod_saves_its_config_in_memory_and_moves_one_there_that_it_finds_on_the_disk() {
    let mut pod = Pod::new();
    pod.start(binary(), false);
    pod.publish("on disk");
    eventually("the config is saved", || {
        pod.saved_in("state") == ["config.json.gz"]
    });
    pod.crash();

    pod.start(binary(), true);
    assert_eq!(pod.proxy.status().config_revision, "on disk");
    pod.change("on disk", "changed");
    assert_eq!(
        (pod.saved_in("state").len(), pod.saved_in("memory").len()),
        (0, 2)
    );
    pod.crash();

    pod.start(binary(), true);
    assert_eq!(pod.proxy.status().config_revision, "changed");
    pod.crash();

    // A restart of the node empties the volume.
    fs::remove_dir_all(pod.proxy.path("memory"))
        .and_then(|()| fs::create_dir(pod.proxy.path("memory")))
        .unwrap();
    pod.start(binary(), true);
    assert_eq!(pod.proxy.status().config_revision, "boot");
}

#[test]
fn releases_run_and_upgrade_and_restart_from_a_state_folder_that_is_noexec() {
    let backend = Backend::echo();
    let mut proxy = Proxy::prepare(backend.address, json!({"workers": {"count": 2}}));
    let start = |proxy: &mut Proxy| {
        let script = r#"
            mkdir -p state && mount --bind state state && mount -o remount,bind,noexec state
            exec "$0" "$@""#;
        let own = proxy.run_command(binary().as_ref());
        proxy.start_with(
            in_namespaces(proxy, binary(), script)
                .args(own.get_args())
                .stdout(proxy.log_file("access-log")),
        );
    };
    start(&mut proxy);
    let load = Load::start(proxy.address);
    let release = proxy.upgrade_to("v2");
    proxy.assert_all_run(2, &release);
    load.finish();

    signal(proxy.pid(), Signal::TERM);
    assert!(proxy.wait_for_exit().success());
    start(&mut proxy);
    proxy.assert_all_run(2, &release);
    assert!(
        fs::read_link(format!("/proc/{}/exe", proxy.pid()))
            .unwrap()
            .to_string_lossy()
            .starts_with("/memfd:")
    );
}
