//! Stores the CAs in a Secret.
//!
//! Each write carries the resourceVersion that it replaces, and a CA is used only after it has been
//! stored. So two operators can never end up with different CAs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use rota_protocol::pod::{TLS_CERTIFICATE, TLS_KEY};
use tokio::time::sleep;
use tracing::{info, warn};

use super::certificate::Identity;
use super::rotation::CaSet;
use super::{ControlCa, SecretData};

const NAME: &str = "rota-ca";
/// The Secret's entries for each CA: its certificate and its key.
const CURRENT: [&str; 2] = [TLS_CERTIFICATE, TLS_KEY];
const PREVIOUS: [&str; 2] = ["previous.crt", "previous.key"];
const SYNC_INTERVAL: Duration = Duration::from_secs(5);

impl ControlCa {
    /// Reads the CAs from their Secret, and creates it if there is none. Retries until it succeeds.
    pub async fn load(secrets: &Api<Secret>, owners: &[OwnerReference]) -> Arc<Self> {
        loop {
            let stored = sync_secret(secrets, owners, None).await;
            match stored.and_then(|cas| Self::new(cas, SystemTime::now())) {
                Ok(ca) => return Arc::new(ca),
                Err(error) => warn!("{error:#}; trying again"),
            }
            sleep(SYNC_INTERVAL).await;
        }
    }

    /// Keeps rotating the CAs, renewing the operator's certificate and repairing the Secret.
    pub async fn maintain(&self, secrets: &Api<Secret>, owners: &[OwnerReference]) -> ! {
        loop {
            sleep(SYNC_INTERVAL).await;
            let mut cas = self.state().cas.clone();
            match sync_secret(secrets, owners, Some(&cas)).await {
                Ok(stored) => cas = stored,
                // The operator's certificate is renewed even if the Secret cannot be reached.
                Err(error) => warn!("{error:#}"),
            }
            if let Err(error) = self.update(cas, SystemTime::now()) {
                warn!("cannot renew the operator's certificate: {error:#}");
            }
        }
    }
}

/// Reads the Secret, writes it back if it needs a change, and returns the CAs that it then holds.
async fn sync_secret(
    secrets: &Api<Secret>,
    owners: &[OwnerReference],
    in_use: Option<&CaSet>,
) -> anyhow::Result<CaSet> {
    let stored = secrets
        .get_opt(NAME)
        .await
        .with_context(|| format!("cannot read the Secret {NAME}"))?;
    let mut secret = stored.unwrap_or_else(|| Secret {
        metadata: ObjectMeta {
            name: Some(NAME.into()),
            ..ObjectMeta::default()
        },
        type_: Some("kubernetes.io/tls".into()),
        ..Secret::default()
    });
    let data = secret.data.get_or_insert_default();
    let before = data.clone();
    let cas = repair_and_rotate(data, in_use, SystemTime::now())?;
    if *data != before || !secret.owner_references().starts_with(owners) {
        if !owners.is_empty() {
            *secret.owner_references_mut() = owners.to_vec();
        }
        let written = match secret.metadata.resource_version {
            Some(_) => secrets.replace(NAME, &PostParams::default(), &secret).await,
            None => secrets.create(&PostParams::default(), &secret).await,
        };
        written.with_context(|| format!("cannot write the Secret {NAME}"))?;
        info!(authorities = cas.iter().count(), "wrote the Secret {NAME}");
    }
    Ok(cas)
}

/// Updates the Secret's data for the time `now`. Lost or damaged entries are restored from the CAs
/// that are `in_use`, so that the pods are not affected.
pub(super) fn repair_and_rotate(
    data: &mut SecretData,
    in_use: Option<&CaSet>,
    now: SystemTime,
) -> anyhow::Result<CaSet> {
    let current = decode_ca(data, CURRENT, now);
    let previous = decode_ca(data, PREVIOUS, now);
    let is_previous_damaged =
        previous.is_none() && PREVIOUS.iter().any(|name| data.contains_key(*name));
    let cas = match (current, previous, in_use) {
        (Some(current), previous, _) if !is_previous_damaged => CaSet { current, previous },
        (_, _, Some(in_use)) => in_use.clone(),
        (Some(intact), _, None) | (None, Some(intact), None) => CaSet::single(intact),
        (None, None, None) => CaSet::generate(now)?,
    };
    let cas = cas.rotate(now)?;
    data.retain(|name, _| !PREVIOUS.contains(&name.as_str()));
    data.extend(encode(CURRENT, &cas.current));
    if let Some(previous) = &cas.previous {
        data.extend(encode(PREVIOUS, previous));
    }
    Ok(cas)
}

/// Reads a CA from the entries `names`. Returns None if it is missing or cannot sign for Rota.
fn decode_ca(data: &SecretData, names: [&str; 2], now: SystemTime) -> Option<Identity> {
    let [certificate, key] = names.map(|name| data.get(name));
    Identity::from_pem(&certificate?.0, &key?.0)
        .and_then(|ca| check_can_sign(ca, now))
        .inspect_err(|error| warn!("{} in the Secret {NAME} is of no use: {error:#}", names[0]))
        .ok()
}

/// Returns the CA if a test certificate that it signs can be verified.
fn check_can_sign(ca: Identity, now: SystemTime) -> anyhow::Result<Identity> {
    let cas = CaSet::single(ca);
    let certificate = cas.issue_for_fleet("trial", now)?;
    ensure!(
        cas.is_up_to_date(&certificate, "trial", now),
        "Rota did not make it"
    );
    Ok(cas.current)
}

/// Returns the two entries of a Secret that hold a certificate and its key.
pub(super) fn encode([certificate, key]: [&str; 2], identity: &Identity) -> SecretData {
    let entry = |name: &str, text: &str| (name.to_owned(), ByteString(text.into()));
    BTreeMap::from([
        entry(certificate, &identity.pem.chain),
        entry(key, &identity.pem.key.0),
    ])
}
