//! A pod without Kubernetes: the proxy in namespaces of its own, with folders for its volumes.

use std::fs;
use std::process::{Child, Command};

use rota_protocol::config::Document;
use rota_protocol::control::{EndpointChange, PublishedConfig, WorkerState};
use rota_protocol::pod;
use serde_json::json;

use crate::harness::{Ca, Proxy, free_address, https};

/// Returns a command that runs `script` in the proxy's folder, in namespaces where it may mount
/// anything. `$0` is `binary`.
pub fn in_namespaces(proxy: &Proxy, binary: &str, script: &str) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-ec", script, binary])
        .current_dir(proxy.path(""));
    command
}

/// A `rota-proxy pod` process without a network. Tests reach it through its control socket.
pub struct Pod {
    pub proxy: Proxy,
    container: Option<Child>,
}

impl Pod {
    pub fn new() -> Self {
        let changes = https(&Ca::new(), json!({"workers": {"pinning": "None"}}));
        let pod = Self {
            proxy: Proxy::prepare(free_address(), changes),
            container: None,
        };
        for folder in ["boot", "parts", "state", "memory"] {
            fs::create_dir(pod.proxy.path(folder)).unwrap();
        }
        fs::write(
            pod.proxy.path("boot/config.json.gz"),
            pod::pack(&pod.config("boot")).unwrap(),
        )
        .unwrap();
        pod
    }

    pub fn config(&self, revision: &str) -> PublishedConfig {
        PublishedConfig {
            revision: revision.into(),
            config: Document::of(&self.proxy.config),
        }
    }

    pub fn start(&mut self, binary: &str, has_memory_volume: bool) {
        let script = r#"
            mount -t tmpfs none /etc && mkdir -p /etc/rota/boot && mount --bind boot /etc/rota/boot
            mkdir /etc/rota/boot-parts && mount --bind parts /etc/rota/boot-parts
            mount -t tmpfs none /var/lib && mkdir /var/lib/rota && mount --bind state /var/lib/rota
            exec unshare --net --map-user=65532 --map-group=65532 "$0" pod \
                --metrics-port 9001 --control-port 9002 --admin-port 9003"#;
        let mut command = in_namespaces(&self.proxy, binary, script);
        command.envs(
            has_memory_volume.then(|| (pod::SAVED_CONFIG_VARIABLE, self.proxy.path("memory"))),
        );
        self.container = Some(command.stderr(self.proxy.log_file("log")).spawn().unwrap());
        self.proxy.until("a worker runs", |status| {
            status
                .workers
                .iter()
                .any(|it| it.state == WorkerState::Ready)
        });
    }

    pub fn crash(&mut self) {
        if let Some(mut container) = self.container.take() {
            container.kill().and_then(|()| container.wait()).unwrap();
        }
    }

    pub fn publish(&self, revision: &str) {
        self.proxy
            .call(async |client| client.publish(&self.config(revision)).await)
            .unwrap();
    }

    /// Makes a change that goes into the journal.
    pub fn change(&self, base: &str, revision: &str) {
        let change = EndpointChange {
            base: base.into(),
            revision: revision.into(),
            endpoints: Default::default(),
        };
        self.proxy
            .call(async |client| client.change_endpoints(&change).await)
            .unwrap();
    }

    /// Lists the regular files in a volume that hold a config or its journal.
    pub fn saved_in(&self, volume: &str) -> Vec<String> {
        let is_file = |name: &&str| {
            self.proxy
                .path(volume)
                .join(name)
                .symlink_metadata()
                .is_ok_and(|it| it.is_file())
        };
        ["config.json.gz", "config.json.journal"]
            .into_iter()
            .filter(is_file)
            .map(String::from)
            .collect()
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.crash();
    }
}
