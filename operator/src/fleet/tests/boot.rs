//! A config that is too large for the boot Secret.

use k8s_openapi::api::core::v1::Secret;
use rota_protocol::config::{Certificate, ConfigLevel, PrivateKey};
use rota_protocol::pod::{self, BOOT_CONFIG, BOOT_OUTGROWN, MAX_SECRET_SIZE};

use super::*;
use crate::compile::Snapshot;
use crate::fleet::boot_config::{compress, is_whole, saved_config, secret_fields};
use crate::resources::Table;

/// Returns a config with certificates that are as large as RSA ones, and compress as badly.
fn with_certificates(count: usize) -> Config {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = |length| (0..length).map(|_| random.alphanumeric()).collect();
    let config = json!({"listeners": [{"name": "http", "port": 8080}]});
    let mut config: Config = serde_json::from_value(config).unwrap();
    for index in 0..count {
        let certificate = Certificate {
            chain: noise(800),
            key: PrivateKey(noise(1600)),
        };
        let name = format!("team/site{index}");
        config.certificates.insert(name, certificate);
    }
    config
}

/// The Secrets of the fleet `edge`.
#[derive(Default)]
struct Secrets(Table<Secret>);

impl Secrets {
    fn boot(&self) -> Option<&Secret> {
        self.0.get(&Key::global("rota-edge-boot")).map(Arc::as_ref)
    }

    fn parts(&self) -> PartSecrets {
        PartSecrets::find(&self.0, "", "edge")
    }

    fn is_whole(&self) -> bool {
        is_whole(self.boot().unwrap(), &self.parts())
    }

    /// Saves a config, and returns how many parts that wrote. Checks that a config that was whole
    /// is so after every write.
    fn save(&mut self, config: &Config, level: ConfigLevel) -> usize {
        let config = Snapshot::new(config.clone());
        let (content, parts) = compress(&config, level).unwrap();
        let writes = self.parts().plan(self.boot(), parts);
        let boot = secret_fields(self.boot(), &config, content, level, "image").unwrap();
        let must_stay_whole = self.boot().is_some() && self.is_whole();
        let written = writes.before.len();
        let all = writes.before.into_iter();
        let all = all.chain([(boot_secret_name("edge"), boot)]);
        for (name, mut fields) in all.chain(writes.after) {
            fields["metadata"]["name"] = name.as_str().into();
            let secret: Secret = serde_json::from_value(fields).unwrap();
            let sizes = secret.data.iter().flatten().map(|(_, data)| data.0.len());
            assert!(sizes.sum::<usize>() <= MAX_SECRET_SIZE);
            self.0.insert(Key::global(&name), Arc::new(secret));
            assert!(!must_stay_whole || self.is_whole(), "after {name}");
        }
        written
    }
}

#[test]
fn thousands_of_certificates_are_saved_in_parts_that_a_change_of_endpoints_leaves_alone() {
    let mut secrets = Secrets::default();
    let small = with_certificates(1);
    assert_eq!(secrets.save(&small, ConfigLevel::CURRENT), 0);
    assert!(!secrets.parts().exist());

    let mut large = with_certificates(5000);
    assert!(secrets.save(&large, ConfigLevel::CURRENT) > 8);
    let saved = saved_config(secrets.boot().unwrap(), &secrets.parts());
    assert!(saved.as_ref() == Some(&large));
    // This is all that a pod without the parts sees.
    let data = secrets.boot().unwrap().data.as_ref().unwrap();
    assert!(data.contains_key(BOOT_OUTGROWN));
    let older = pod::unpack(&data[BOOT_CONFIG].0).unwrap();
    assert_eq!(older, Snapshot::new(small.clone()).whole());

    large.endpoints.insert("team/web:80".into(), Vec::new());
    assert_eq!(secrets.save(&large, ConfigLevel::CURRENT), 1);

    secrets.save(&small, ConfigLevel::CURRENT);
    let filled = secrets.0.values().filter(|secret| secret.data.is_some());
    assert_eq!(filled.count(), 1, "private keys were left behind");
}

#[test]
fn a_config_counts_as_saved_only_with_a_release_that_reads_parts_and_while_none_is_missing() {
    let mut secrets = Secrets::default();
    let mut config = with_certificates(700);
    let older = config.clone();
    assert_eq!(secrets.save(&older, ConfigLevel::FIRST), 0);
    assert!(!secrets.is_whole());
    secrets.save(&older, ConfigLevel::CURRENT);
    assert!(secrets.is_whole());

    config.certificates.pop_first();
    assert_eq!(secrets.save(&config, ConfigLevel::CURRENT), 2);
    let holds_a_part =
        |key: &Key, secret: &Secret| secret.data.is_some() && key.name != "rota-edge-boot";
    let mut all = secrets.0.iter();
    let (lost, _) = all.find(|(key, secret)| holds_a_part(key, secret)).unwrap();
    secrets.0.remove(&lost.clone());
    assert!(!secrets.is_whole());
    assert_eq!(secrets.save(&config, ConfigLevel::CURRENT), 1);
    assert!(secrets.is_whole());
}

#[test]
fn mounting_the_parts_changes_nothing_that_replaces_a_pod_and_hides_them_from_workers() {
    let fields = json!({"workers": {"pinning": "Cgroup"}});
    let before = daemon_set_of(fields.clone());
    let mut after = before.clone();
    let owner = Owner {
        name: "edge".into(),
        uid: "1".into(),
    };
    daemon_set::mount_boot_parts(&mut after, &owner, &TemplateSettings::of(&spec(fields)));
    let template = &after["spec"]["template"];
    assert_eq!(template["metadata"], before["spec"]["template"]["metadata"]);
    let last = |list: &Value| list.as_array().unwrap().last().unwrap().clone();
    let volume = last(&template["spec"]["volumes"]);
    let mount = last(&template["spec"]["containers"][0]["volumeMounts"]);
    assert_eq!(mount["name"], volume["name"]);
    assert_eq!(mount["mountPath"], pod::BOOT_PARTS_DIR);
    assert_eq!(volume["projected"]["defaultMode"], 0o400);
    assert_eq!(
        last(&volume["projected"]["sources"]),
        json!({"secret": {"name": "rota-edge-boot-32", "optional": true}})
    );
}
