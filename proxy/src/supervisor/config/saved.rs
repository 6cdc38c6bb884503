//! The config that a restarted container starts with: the last one that was saved whole, and a
//! journal of the patches since. A patch is saved at once, and costs no more than its own size.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rota_protocol::config::{Config, ConfigLevel, ConfigPatch};
use rota_protocol::control::{EndpointChange, PublishedConfig};
use rota_protocol::pod;
use serde::{Deserialize, Serialize};
use tracing::{debug, warn};

use super::parsed::patch_text;
use crate::os::state::write_atomically;
use crate::supervisor::clock::Time;

/// Of several whole configs that arrive within this time, only the last is saved.
const SAVE_DELAY: Duration = Duration::from_millis(500);
/// The config is saved whole once the journal is this old or this large.
const MAX_JOURNAL_AGE: Duration = Duration::from_secs(60);
const MAX_JOURNAL_SIZE: u64 = 4 << 20;

/// A line of the journal.
#[derive(Serialize, Deserialize)]
enum JournalEntry<'a> {
    #[serde(rename = "amendment")]
    Patch(Cow<'a, ConfigPatch>),
    /// A patch that changes certificates. Release 0.1.0 would apply the rest of it and take its
    /// revision, but stops reading at this unknown name.
    #[serde(rename = "withCertificates")]
    WithCertificates(Cow<'a, ConfigPatch>),
    /// What release 0.1.0 writes for a patch that changes only endpoints.
    #[serde(rename = "endpoints")]
    Endpoints(EndpointChange),
}

impl JournalEntry<'_> {
    fn into_patch(self) -> ConfigPatch {
        match self {
            Self::Patch(patch) | Self::WithCertificates(patch) => patch.into_owned(),
            Self::Endpoints(change) => change.into(),
        }
    }
}

/// Writes the journal, and decides when the config is saved whole.
pub struct ConfigSaver {
    /// Where every release looks for the saved config.
    path: PathBuf,
    /// A folder on a tmpfs. If it is set, the config and the journal are kept there, so that no
    /// private key reaches the node's disk, and the state folder has symlinks to them.
    memory_dir: Option<PathBuf>,
    save_at: Option<Time>,
}

impl ConfigSaver {
    pub fn new(path: PathBuf, memory_dir: Option<PathBuf>) -> Self {
        // Release 0.1.0 keeps the config on the disk. The next save moves it to memory.
        let is_on_disk = path.symlink_metadata().is_ok_and(|found| found.is_file());
        let save_at = (is_on_disk && memory_dir.is_some()).then_some(Time::ZERO);
        Self {
            path,
            memory_dir,
            save_at,
        }
    }

    pub fn save_at(&self) -> Option<Time> {
        self.save_at
    }

    pub fn on_full_config(&mut self, now: Time) {
        self.save_by(now + SAVE_DELAY);
    }

    /// Appends a patch to the journal. If that fails, or the journal has no saved config to apply
    /// to, the whole config is saved soon instead. So it is if a restart may fall back to a release,
    /// of `boot_level`, that cannot read the patch.
    pub fn on_patch(&mut self, patch: &ConfigPatch, boot_level: ConfigLevel, now: Time) {
        let entry = if patch.certificates.is_empty() {
            JournalEntry::Patch(Cow::Borrowed(patch))
        } else {
            JournalEntry::WithCertificates(Cow::Borrowed(patch))
        };
        let size = append(&journal_path(&self.path), &entry);
        if size.is_ok_and(|size| size < MAX_JOURNAL_SIZE)
            && self.path.exists()
            && patch.level() <= boot_level
        {
            self.save_by(now + MAX_JOURNAL_AGE);
        } else {
            self.save_by(now + SAVE_DELAY);
        }
    }

    fn save_by(&mut self, deadline: Time) {
        self.save_at = Some(self.save_at.unwrap_or(Time::MAX).min(deadline));
    }

    /// Saves the whole config and empties the journal, if a save is pending.
    pub fn save_if_changed(&mut self, published: &PublishedConfig) {
        if self.save_at.take().is_none() {
            return;
        }
        match self.save(published) {
            Ok(()) => debug!(revision = published.revision, "saved the config"),
            Err(cause) => warn!("a restart may come back with an older config: {cause:#}"),
        }
    }

    fn save(&self, published: &PublishedConfig) -> Result<()> {
        let file = match &self.memory_dir {
            Some(folder) => folder.join(pod::BOOT_CONFIG),
            None => self.path.clone(),
        };
        write_atomically(&file, &pod::pack(published)?)?;
        let _ = fs::remove_file(journal_path(&file));
        if file != self.path {
            ensure_symlink(&journal_path(&file), &journal_path(&self.path))?;
            ensure_symlink(&file, &self.path)?;
        }
        Ok(())
    }
}

fn ensure_symlink(target: &Path, link: &Path) -> Result<()> {
    if link.is_symlink() {
        return Ok(());
    }
    let _ = fs::remove_file(link);
    symlink(target, link).with_context(|| format!("cannot create {}", link.display()))
}

fn journal_path(config_path: &Path) -> PathBuf {
    config_path.with_extension("journal")
}

/// Appends a line to the journal, and returns the journal's new size.
fn append(journal: &Path, entry: &JournalEntry) -> io::Result<u64> {
    // Only the owner may read it, since a pool can hold a private key.
    let mut file = File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(journal)?;
    file.write_all(format!("{}\n", serde_json::to_string(entry)?).as_bytes())?;
    Ok(file.metadata()?.len())
}

/// Reads a saved config and applies its journal. Fails if this release would refuse the result.
pub fn read(path: &Path) -> Result<PublishedConfig> {
    let read = || {
        let mut published = pod::unpack(&fs::read(path)?)?;
        let journal = fs::read(journal_path(path)).unwrap_or_default();
        let entries = serde_json::Deserializer::from_slice(&journal).into_iter::<JournalEntry>();
        // A crash may have cut the last line short.
        for entry in entries.map_while(Result::ok) {
            patch_text(&mut published, &entry.into_patch())?;
        }
        Config::read_settings_lenient(&published.config)?;
        anyhow::Ok(published)
    };
    read().with_context(|| path.display().to_string())
}

#[cfg(test)]
mod tests {
    use rota_protocol::config::Document;
    use rota_protocol::decode::strict;
    use rota_protocol::yaml;
    use serde_json::{Value, json};

    use super::*;
    use crate::ipc::ToWorker;

    #[test]
    fn the_patches_and_the_journal_of_the_first_release_are_still_understood() {
        let sample = include_bytes!("../../../tests/released/v1/amendments.yaml");
        let file = yaml::documents(sample).unwrap().remove(0);
        assert_eq!(strict::<Vec<ToWorker>>(&file["orders"]).err(), None);
        assert_eq!(strict::<Vec<JournalEntry>>(&file["journal"]).err(), None);
    }

    #[test]
    fn a_certificate_is_saved_whole_at_once_only_if_the_boot_release_cannot_read_its_patch() {
        let patch = serde_json::from_value(json!({
            "base": "1",
            "revision": "2",
            "routes": {"start": 0, "removed": 0, "added": []},
            "pools": {},
            "endpoints": {},
            "certificates": {"web": null},
        }));
        let patch: ConfigPatch = patch.unwrap();
        for (boot_level, delay) in [
            (ConfigLevel::FIRST, SAVE_DELAY),
            (ConfigLevel::CURRENT, MAX_JOURNAL_AGE),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join(pod::BOOT_CONFIG);
            fs::write(&path, "").unwrap();
            let mut saver = ConfigSaver::new(path, None);
            saver.on_patch(&patch, boot_level, Time::ZERO);
            assert_eq!(saver.save_at(), Some(Time::ZERO + delay));
        }
    }

    #[test]
    fn a_restart_applies_every_complete_journal_line_that_continues_the_saved_config() {
        let folder = tempfile::tempdir().unwrap();
        let saved = folder.path().join(pod::BOOT_CONFIG);
        let journal = journal_path(&saved);
        let config = |routes: Value, address: &str| {
            Document::of(&json!({
                "listeners": [{"name": "a", "port": 1}],
                "routes": routes,
                "endpoints": {"web": [{"address": address}]},
            }))
        };
        let first = PublishedConfig {
            revision: "1".into(),
            config: config(json!([]), "10.0.0.1:1"),
        };
        fs::write(&saved, pod::pack(&first).unwrap()).unwrap();
        let endpoints = |base, revision, address| {
            let lists = json!({"web": [{"address": address}]});
            json!({"endpoints": {"base": base, "revision": revision, "endpoints": lists}})
        };
        let routes = json!([{"name": "new", "rules": []}]);
        let splice = json!({"start": 0, "removed": 0, "added": routes});
        let patch =
            json!({"base": "2", "revision": "3", "routes": splice, "pools": {}, "endpoints": {}});
        for entry in [
            endpoints("1", "2", "10.0.0.2:1"),
            endpoints("0", "9", "10.0.0.9:1"),
            json!({"amendment": patch}),
        ] {
            append(&journal, &serde_json::from_value(entry).unwrap()).unwrap();
        }
        let truncated = &endpoints("3", "4", "10.0.0.4:1").to_string()[..40];
        let mut file = File::options().append(true).open(&journal).unwrap();
        file.write_all(truncated.as_bytes()).unwrap();

        let expected = PublishedConfig {
            revision: "3".into(),
            config: config(routes, "10.0.0.2:1"),
        };
        assert_eq!(read(&saved).unwrap(), expected);
    }
}
