//! The layout of a proxy pod: what the operator builds and `rota-proxy pod` expects.
//!
//! Settings are passed as environment variables rather than flags, because a release ignores a
//! variable that it does not know.

use std::io::{self, Read, Write};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use crate::control::{MAX_MESSAGE_SIZE, PublishedConfig};

/// The binary in a proxy image. The pod's container runs `BINARY pod`, and a staging container runs
/// `BINARY stage IMAGE`, with [`STATE_DIR`] mounted.
pub const BINARY: &str = "/rota-proxy";

/// The user and group id of every process in a pod. In a privileged pod only the workers use it,
/// and the other processes run as root.
pub const USER: u32 = 65532;

/// An emptyDir that holds the staged releases, a record of the current one, and the last config.
pub const STATE_DIR: &str = "/var/lib/rota";
/// Names an in-memory folder that holds the last config instead of [`STATE_DIR`], because a config
/// contains private keys.
pub const SAVED_CONFIG_VARIABLE: &str = "ROTA_SAVED_CONFIG_DIR";

/// A mounted Secret whose key [`BOOT_CONFIG`] holds what [`pack`] returns.
pub const BOOT_DIR: &str = "/etc/rota/boot";
pub const BOOT_CONFIG: &str = "config.json.gz";
/// An empty key that the Secret has while the fleet's config is too large to be stored in it.
pub const BOOT_OUTGROWN: &str = "outgrown";
/// A key that the Secret has while such a config is stored in parts. It holds a
/// [`PartIndex`](crate::boot_parts::PartIndex) as JSON.
pub const BOOT_INDEX: &str = "index.json";
/// The mounted Secrets with those parts. A pod that is older than the first part does not have it.
pub const BOOT_PARTS_DIR: &str = "/etc/rota/boot-parts";

/// The API server's limit for the data of one Secret.
pub const MAX_SECRET_SIZE: usize = 1 << 20;

/// A mounted Secret with the control port's credentials, in PEM. They are read again for each
/// connection.
pub const TLS_DIR: &str = "/etc/rota/tls";
/// The CAs whose client certificates the control port accepts.
pub const TLS_CA: &str = "ca.crt";
pub const TLS_CERTIFICATE: &str = "tls.crt";
pub const TLS_KEY: &str = "tls.key";

/// The port of [`LIVE_PATH`], [`READY_PATH`] and [`METRICS_PATH`].
pub const METRICS_PORT_VARIABLE: &str = "ROTA_METRICS_PORT";
/// The port of the control API, behind mutual TLS.
pub const CONTROL_PORT_VARIABLE: &str = "ROTA_CONTROL_PORT";
/// The port of the read-only part of the control API, on loopback.
pub const ADMIN_PORT_VARIABLE: &str = "ROTA_ADMIN_PORT";
/// The container's number of CPUs. It is set only if the static CPU manager would give the
/// container exclusive CPUs: the pod is Guaranteed, and the number is whole.
pub const EXCLUSIVE_CPUS_VARIABLE: &str = "ROTA_EXCLUSIVE_CPUS";

pub const LIVE_PATH: &str = "/healthz";
pub const METRICS_PATH: &str = "/metrics";
pub const READY_PATH: &str = "/readyz";
/// With this query, [`READY_PATH`] succeeds during the shutdown delay too. The kubelet uses it:
/// Kubernetes sends a terminating pod traffic only while its node has no other and it passes its
/// probe, and a load balancer may not have noticed the shutdown yet.
pub const WHILE_ACCEPTING_QUERY: &str = "while-accepting";

/// A mounted folder in which the file [`WITHDRAWAL_FILE`] has the value of one of the pod's
/// annotations. An operator that cannot reach the pod keeps changing that value, and the pod then
/// reports not ready.
pub const ANNOTATIONS_DIR: &str = "/etc/rota/annotations";
pub const WITHDRAWAL_FILE: &str = "withdrawal";

/// Compresses a config for the boot Secret or the state folder.
pub fn pack(published: &PublishedConfig) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&serde_json::to_vec(published)?)?;
    encoder.finish()
}

/// Like [`pack`], but gives up as soon as the result is too large for a Secret.
pub fn pack_for_secret(published: &PublishedConfig) -> io::Result<Option<Vec<u8>>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    for chunk in serde_json::to_vec(published)?.chunks(MAX_SECRET_SIZE / 4) {
        encoder.write_all(chunk)?;
        if encoder.get_ref().len() > MAX_SECRET_SIZE {
            return Ok(None);
        }
    }
    Ok(Some(encoder.finish()?).filter(|packed| packed.len() <= MAX_SECRET_SIZE))
}

/// Reverses [`pack`].
pub fn unpack(packed: &[u8]) -> io::Result<PublishedConfig> {
    let mut json = Vec::new();
    GzDecoder::new(packed)
        .take(MAX_MESSAGE_SIZE as u64)
        .read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
