//! The two Secrets that a fleet's pods mount: the control port's credentials, and a config to start on while the
//! operator is down.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use rota_protocol::config::{Config, Route, Rule};
use rota_protocol::pod::{self, BOOT_CONFIG, TLS_CA, TLS_CERTIFICATE, TLS_KEY};
use serde_json::json;
use tokio::task::block_in_place;

use super::applier::{Applier, failed};
use super::{Context, Owner, boot_secret_name, tls_secret_name};
use crate::link::Snapshot;
use crate::resources::Problem;
use crate::rollout::controller_of;

const REVISION_ANNOTATION: &str = "rota.dev/config-revision";
const OUTLINE_ANNOTATION: &str = "rota.dev/config-outline";
const TOO_LARGE_ANNOTATION: &str = "rota.dev/config-too-large";

/// What the API server allows in one Secret.
const MAX_SIZE: usize = 1 << 20;

/// The least time between two writes of the boot config. Running pods do not depend on it.
const AFTER_ANY_CHANGE: Duration = Duration::from_secs(1);
const AFTER_ENDPOINT_CHANGE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Secrets {
    tls: Applier,
    /// The credentials last issued, until the cluster is seen to have some.
    issued: Option<serde_json::Value>,
    boot: Applier,
    boot_written: Option<Instant>,
}

impl Secrets {
    /// Issues credentials unless the fleet has some from the current authority.
    pub async fn keep_tls(&mut self, context: &Context, owner: &Owner, live: Option<&Secret>) -> Result<(), Problem> {
        let authority = &context.authority;
        let is_good = |secret: &Secret| {
            controller_of(&secret.metadata) == owner.uid
                && entry(secret, TLS_CA) == Some(authority.certificate.as_bytes())
                && entry(secret, TLS_CERTIFICATE).and(entry(secret, TLS_KEY)).is_some()
        };
        if live.is_some_and(is_good) {
            self.issued = None;
            return Ok(());
        }
        let secret = match self.issued.take() {
            Some(secret) => secret,
            None => {
                let issued = authority.issue_for(&owner.name).map_err(|error| failed("issue a certificate", error))?;
                let data = [
                    (TLS_CA, authority.certificate.clone()),
                    (TLS_CERTIFICATE, issued.certificate),
                    (TLS_KEY, issued.key),
                ];
                let data = data.map(|(key, pem)| (key.to_owned(), json!(ByteString(pem.into_bytes()))));
                let fields = json!({"type": "kubernetes.io/tls", "data": serde_json::Map::from_iter(data)});
                owner.object::<Secret>(&tls_secret_name(&owner.name), fields)
            }
        };
        self.tls.apply(context, self.issued.insert(secret), live).await
    }

    /// Saves the config when that is due. If it does not fit, the last one that did stays.
    pub async fn keep_boot(
        &mut self,
        context: &Context,
        owner: &Owner,
        live: Option<&Secret>,
        config: &Snapshot,
    ) -> Result<(), Problem> {
        let ours = live.filter(|secret| controller_of(&secret.metadata) == owner.uid);
        let has = |name, value: &String| ours.is_some_and(|secret| secret.annotations().get(name) == Some(value));
        let pause = match ours {
            None => Duration::ZERO,
            Some(_) if has(OUTLINE_ANNOTATION, &config.outline) => AFTER_ENDPOINT_CHANGE,
            Some(_) => AFTER_ANY_CHANGE,
        };
        if has(REVISION_ANNOTATION, &config.revision) || self.boot_written.is_some_and(|when| when.elapsed() < pause) {
            return Ok(());
        }
        // Compressing a large config takes a while, and the links must not wait for it.
        let pack = |config: &Snapshot| {
            block_in_place(|| pod::pack(&config.whole())).map_err(|error| failed("compress the config", error))
        };
        let mut annotations = json!({REVISION_ANNOTATION: config.revision, OUTLINE_ANNOTATION: config.outline});
        let mut packed = pack(config)?;
        if packed.len() > MAX_SIZE {
            annotations[TOO_LARGE_ANNOTATION] = "true".into();
            packed = match ours.and_then(|secret| entry(secret, BOOT_CONFIG)) {
                Some(last) => last.to_vec(),
                None => pack(&Snapshot::new(placeholder(&config.config)))?,
            };
        }
        let fields = json!({"metadata": {"annotations": annotations}, "data": {BOOT_CONFIG: ByteString(packed)}});
        self.boot.apply(context, &owner.object::<Secret>(&boot_secret_name(&owner.name), fields), live).await?;
        self.boot_written = Some(Instant::now());
        Ok(())
    }
}

/// A pod cannot start without some config. This one answers 503 until the operator sends the real one.
pub(super) fn placeholder(config: &Config) -> Config {
    let rule = Rule { unavailable: Some("waiting for the operator's config".into()), ..Rule::default() };
    let route = Route { name: "boot".into(), listeners: Vec::new(), hosts: Vec::new(), tls: None, rules: vec![rule] };
    let mut config =
        Config { routes: vec![route], pools: BTreeMap::new(), endpoints: BTreeMap::new(), ..config.clone() };
    // The certificates may be what does not fit.
    config.certificates.clear();
    config.listeners.iter_mut().for_each(|listener| listener.default_certificate = None);
    config
}

pub fn is_outgrown(boot_secret: &Secret) -> bool {
    boot_secret.annotations().contains_key(TOO_LARGE_ANNOTATION)
}

pub fn saved_config(boot_secret: &Secret) -> Option<Config> {
    let published = pod::unpack(entry(boot_secret, BOOT_CONFIG)?).ok()?;
    Config::salvage(&published.config).ok().map(|(config, _)| config)
}

fn entry<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}
