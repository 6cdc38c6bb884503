//! The boot Secret, which holds a config for pods to start with while the operator is down. A
//! config that is too large for it is saved in [parts](super::boot_parts).

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use rota_protocol::boot_parts::{PartIndex, Parts};
use rota_protocol::config::{Config, ConfigLevel, Route, RouteOutline, Rule};
use rota_protocol::pod::{self, BOOT_CONFIG, BOOT_INDEX, BOOT_OUTGROWN, MAX_SECRET_SIZE};
use serde_json::{Value, json};
use tokio::task::block_in_place;
use tracing::{debug, warn};

use super::applier::{Applier, apply_failed};
use super::boot_parts::{MAX_PARTS, PartSecrets};
use super::owned::FleetObjects;
use super::{Context, Owner, boot_secret_name};
use crate::compile::Snapshot;
use crate::resources::Problem;
use crate::rollout::{Node, controller_uid};

const CONFIG_REVISION_ANNOTATION: &str = "rota.dev/config-revision";
/// A digest of the config without its endpoints.
const CONFIG_OUTLINE_ANNOTATION: &str = "rota.dev/config-outline";
/// The level that the config was written at.
const CONFIG_LEVEL_ANNOTATION: &str = "rota.dev/config-level";
/// The image that new pods had when the config was written.
const CONFIG_IMAGE_ANNOTATION: &str = "rota.dev/config-image";
/// Tells operators that the config did not fit. The key [`BOOT_OUTGROWN`] tells pods the same,
/// since they see only the Secret's data. Release 0.1.0 writes and reads only this annotation.
const CONFIG_TOO_LARGE_ANNOTATION: &str = "rota.dev/config-too-large";

/// The pause after a write, for each Secret that it filled. Running pods do not depend on the boot
/// config, and etcd keeps every version for minutes.
const MIN_WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// The shortest time between two writes if only endpoints have changed, and after parts could not
/// be written.
const MIN_ENDPOINT_WRITE_INTERVAL: Duration = Duration::from_secs(30);

/// The proxies that may have to start from the boot Secret.
#[derive(Clone, Copy)]
pub struct Readers<'a> {
    /// The existing pods, whose containers may restart.
    pub nodes: &'a [Node],
    /// The image that new pods start with.
    pub image: &'a str,
}

impl Readers<'_> {
    /// Returns the highest config level that all of them can read.
    fn level(self, saved: Option<&Secret>) -> ConfigLevel {
        let statuses = self.nodes.iter().filter_map(|node| node.report.status());
        statuses
            .map(|status| status.config_level)
            .fold(self.image_level(saved).unwrap_or_default(), Ord::min)
            .min(ConfigLevel::CURRENT)
    }

    /// Returns the level of the image, which is known once some pod has run or staged it.
    fn image_level(self, saved: Option<&Secret>) -> Option<ConfigLevel> {
        let reported = self.nodes.iter().filter_map(|node| {
            let release = node.release_of(self.image)?;
            Some(node.report.status()?.level_of(release))
        });
        let saved =
            saved.filter(|saved| has_annotation(saved, CONFIG_IMAGE_ANNOTATION, self.image));
        reported.min().or(saved.map(saved_level))
    }
}

/// Keeps a fleet's boot Secret up to date.
#[derive(Default)]
pub struct BootConfig {
    applier: Applier,
    /// When the last write ended, and the pause that must follow it.
    last_write: Option<(Instant, Duration)>,
    /// The revision of a config that has too many parts, so that it is not compressed again.
    unsavable: Option<String>,
}

/// What the boot Secret gets.
pub(super) enum Content {
    Whole(Vec<u8>),
    InParts(PartIndex),
    TooLarge,
}

impl BootConfig {
    /// Writes the config to the Secrets, unless it is already there or the last write is too
    /// recent.
    pub(super) async fn sync(
        &mut self,
        context: &Context,
        owner: &Owner,
        objects: &FleetObjects,
        config: &Snapshot,
        readers: Readers<'_>,
    ) -> Result<(), Problem> {
        let live = objects.boot_secret.as_deref();
        let saved = live.filter(|secret| controller_uid(&secret.metadata) == owner.uid);
        let level = readers.level(saved);
        let config = config.at_level(level);
        let image = readers.image;
        let is_kept =
            |saved| !self.should_replace(saved, &objects.boot_parts, &config, level, image);
        if saved.is_some_and(is_kept) {
            return Ok(());
        }
        debug!(revision = config.revision, %level, "saving the boot config");
        // Compressing a large config is slow, and must not block the links on this thread.
        let (mut content, parts) =
            block_in_place(|| compress(&config, level)).map_err(cannot_compress)?;
        let has_too_many_parts = matches!(content, Content::TooLarge) && reads_parts(level);
        self.unsavable = has_too_many_parts.then(|| config.revision.clone());

        let mut writes = objects.boot_parts.plan(saved, parts);
        let mut pause = MIN_WRITE_INTERVAL * writes.before.len().max(1) as u32;
        // Pods can do without the parts, so a failure here must not hold up the fleet.
        if !apply_parts(context, owner, writes.before).await {
            content = Content::TooLarge;
            writes.after.clear();
            pause = MIN_ENDPOINT_WRITE_INTERVAL;
        }
        let fields =
            secret_fields(saved, &config, content, level, image).map_err(cannot_compress)?;
        let desired = owner.object::<Secret>(&boot_secret_name(&owner.name), fields);
        self.applier.apply(&context.api(), &desired, live).await?;
        apply_parts(context, owner, writes.after).await;
        self.last_write = Some((Instant::now(), pause));
        Ok(())
    }

    fn should_replace(
        &self,
        saved: &Secret,
        parts: &PartSecrets,
        config: &Snapshot,
        level: ConfigLevel,
        image: &str,
    ) -> bool {
        if has_annotation(saved, CONFIG_REVISION_ANNOTATION, &config.revision)
            && has_annotation(saved, CONFIG_IMAGE_ANNOTATION, image)
        {
            let is_savable =
                reads_parts(level) && self.unsavable.as_ref() != Some(&config.revision);
            return is_savable && !is_whole(saved, parts) && self.has_waited(Duration::ZERO);
        }
        // A new pod of an older release could not start from the saved config, so do not wait.
        if level < saved_level(saved) {
            return true;
        }
        if has_annotation(saved, CONFIG_OUTLINE_ANNOTATION, &config.outline_digest()) {
            self.has_waited(MIN_ENDPOINT_WRITE_INTERVAL)
        } else {
            self.has_waited(Duration::ZERO)
        }
    }

    /// Whether both `interval` and the pause after the last write have passed.
    fn has_waited(&self, interval: Duration) -> bool {
        self.last_write
            .is_none_or(|(time, pause)| time.elapsed() >= interval.max(pause))
    }
}

fn reads_parts(level: ConfigLevel) -> bool {
    level > ConfigLevel::FIRST
}

/// Returns false at the first write that fails. The applier logs why.
async fn apply_parts(context: &Context, owner: &Owner, writes: Vec<(String, Value)>) -> bool {
    for (name, fields) in writes {
        let desired = owner.object::<Secret>(&name, fields);
        let mut applier = Applier::default();
        if applier
            .apply::<Secret>(&context.api(), &desired, None)
            .await
            .is_err()
        {
            return false;
        }
    }
    true
}

/// Returns the content of the boot Secret, and the parts that it names.
pub(super) fn compress(config: &Snapshot, level: ConfigLevel) -> io::Result<(Content, Parts)> {
    let whole = config.whole();
    if let Some(packed) = pod::pack_for_secret(&whole)? {
        return Ok((Content::Whole(packed), Parts::new()));
    }
    debug!("the config does not fit in the boot Secret");
    if reads_parts(level) {
        let (index, parts) = PartIndex::split(whole)?;
        if parts.len() <= MAX_PARTS {
            return Ok((Content::InParts(index), parts));
        }
        warn!(parts = parts.len(), "the boot config has too many parts");
    }
    Ok((Content::TooLarge, Parts::new()))
}

fn cannot_compress(error: io::Error) -> Problem {
    apply_failed("compress the config", error)
}

/// Builds the Secret's annotations and data. If the config is too large, the Secret keeps the last
/// one that fitted, and is marked so that a new pod without the parts waits for the operator.
pub(super) fn secret_fields(
    saved: Option<&Secret>,
    config: &Snapshot,
    content: Content,
    level: ConfigLevel,
    image: &str,
) -> io::Result<Value> {
    let mut annotations = json!({
        CONFIG_REVISION_ANNOTATION: config.revision,
        CONFIG_OUTLINE_ANNOTATION: config.outline_digest(),
        CONFIG_LEVEL_ANNOTATION: level.to_string(),
        CONFIG_IMAGE_ANNOTATION: image,
    });
    let mut data = json!({});
    let mut room = MAX_SECRET_SIZE;
    if let Content::InParts(index) = &content {
        let index = serde_json::to_vec(index)?;
        room -= index.len();
        data[BOOT_INDEX] = json!(ByteString(index));
    }
    let packed = if let Content::Whole(packed) = content {
        packed
    } else {
        annotations[CONFIG_TOO_LARGE_ANNOTATION] = "true".into();
        data[BOOT_OUTGROWN] = "".into();
        let readable = saved.filter(|saved| saved_level(saved) <= level);
        match readable.and_then(packed_config) {
            Some(last) if last.len() <= room => last.to_vec(),
            _ => pod::pack(&Snapshot::new(placeholder(&config.config.outline.settings)).whole())?,
        }
    };
    data[BOOT_CONFIG] = json!(ByteString(packed));
    Ok(json!({"metadata": {"annotations": annotations}, "data": data}))
}

/// Builds a config that responds with 503 until the operator sends the real one. A pod cannot
/// start without some config.
pub(super) fn placeholder(config: &Config) -> Config {
    let rule = Rule {
        unavailable: Some("waiting for the operator's config".into()),
        ..Rule::default()
    };
    let route = Route {
        name: "boot".into(),
        rules: vec![rule],
        ..Route::default()
    };
    let mut config = Config {
        routes: vec![route],
        pools: BTreeMap::new(),
        endpoints: BTreeMap::new(),
        ..config.clone()
    };
    // The certificates may be what does not fit.
    config.certificates.clear();
    for listener in &mut config.listeners {
        listener.default_certificate = None;
    }
    config
}

/// Returns whether the config that was last written is all there, in the Secret or in `parts`.
pub fn is_whole(secret: &Secret, parts: &PartSecrets) -> bool {
    let annotations = secret.annotations();
    !annotations.contains_key(CONFIG_TOO_LARGE_ANNOTATION) || parts.are_complete(secret)
}

/// Reads the settings and certificates of the saved config, and the names and hosts of its routes.
pub fn saved_config(secret: &Secret, parts: &PartSecrets) -> Option<Config> {
    let in_secret = || pod::unpack(packed_config(secret)?).ok();
    let document = parts.read(secret).or_else(in_secret)?.config;
    let mut config = Config::read_settings_lenient(&document).ok()?;
    let to_route = |RouteOutline { name, hosts, .. }| Route {
        name,
        hosts,
        ..Route::default()
    };
    config.routes = document.route_outlines().map(to_route).collect();
    Some(config)
}

fn packed_config(secret: &Secret) -> Option<&[u8]> {
    Some(&secret.data.as_ref()?.get(BOOT_CONFIG)?.0)
}

fn saved_level(secret: &Secret) -> ConfigLevel {
    let annotation = secret.annotations().get(CONFIG_LEVEL_ANNOTATION);
    let level = annotation.and_then(|level| level.parse().ok());
    level.map(ConfigLevel).unwrap_or_default()
}

fn has_annotation(secret: &Secret, name: &str, value: &str) -> bool {
    secret.annotations().get(name).map(String::as_str) == Some(value)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::rollout::Connection;

    /// Builds a pod whose own release has `level`, and that has staged the images `old` and `new`.
    fn node(level: u8) -> Node {
        let old = "1".repeat(64);
        let new = "2".repeat(64);
        let status = json!({
            "pid": 1, "release": new, "bootRelease": new, "ready": true, "configRevision": "",
            "desiredWorkers": 0, "workers": [], "configLevel": level,
            "images": {"old": old, "new": new}, "stagedLevels": {old: 1, new: 2},
        });
        let mut node = Node::default();
        node.report.connection = Connection::Up(Arc::new(serde_json::from_value(status).unwrap()));
        node
    }

    #[test]
    fn the_boot_config_has_the_lowest_level_of_the_proxies_that_may_start_from_it() {
        let annotations = json!({CONFIG_LEVEL_ANNOTATION: "2", CONFIG_IMAGE_ANNOTATION: "new"});
        let saved: Secret =
            serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
        let level = |nodes: &[Node], image| Readers { nodes, image }.level(Some(&saved)).0;
        assert_eq!(level(&[node(2), node(2)], "new"), 2);
        assert_eq!(level(&[node(2), node(1)], "new"), 1);
        assert_eq!(level(&[node(2)], "old"), 1);
        assert_eq!(level(&[node(2)], "unknown"), 1);
        assert_eq!(
            level(&[Node::default()], "new"),
            2,
            "an operator that has just started keeps the level"
        );
        let no_pods = Readers {
            nodes: &[],
            image: "new",
        };
        assert_eq!(no_pods.level(None), ConfigLevel::FIRST);
    }
}
