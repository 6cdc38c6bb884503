//! The state folder: a pod's emptyDir, or `--state-dir`. Different releases share it, so its
//! file names and formats never change.
//!
//! | Entry | Content |
//! |---|---|
//! | `releases/DIGEST` | a staged binary |
//! | `images/*` | which release an image holds |
//! | `record.json` | the [`Record`] |
//! | `config.json.gz`, `config.json.journal` | a pod's saved config, or symlinks to it |
//! | `bodies/` | unlinked files that hold buffered request bodies |
//! | `control.sock`, `lock` | the running supervisor's API socket, and its lock |

mod executable;

use std::collections::BTreeMap;
use std::fs::{self, DirEntry, File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rota_protocol::config::ConfigLevel;
use rota_protocol::pod::BOOT_CONFIG;
use rota_protocol::release::{Release, fingerprint};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

pub use self::executable::Executables;

/// The running binary, even if its file has been replaced or deleted since.
pub const OWN_BINARY: &str = "/proc/self/exe";

/// The environment variable that tells a worker where the state folder is.
pub const STATE_DIR_VARIABLE: &str = "ROTA_STATE_DIR";
/// The subfolder for buffered request bodies.
pub const BODIES: &str = "bodies";

pub struct StateDir {
    path: PathBuf,
    /// The open folder, for [`Self::control_socket`].
    handle: File,
}

/// The content of `record.json`, which says what release to run after a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The binary that was started. The record applies only when that same binary is restarted.
    pub boot: Release,
    /// The latest release whose workers all became ready.
    pub current: Release,
    /// The fallback if `current` does not start.
    pub previous: Release,
    /// How often `current` has been started since it last became ready.
    pub failed_starts: u32,
    /// Whether `current` has yet to serve its probation, which a restart begins again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_on_probation: bool,
}

/// The content of a file in `images/`.
#[derive(Serialize, Deserialize)]
struct Image {
    image: String,
    release: Release,
}

impl StateDir {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            Ok::<_, io::Error>(Self {
                path: path.canonicalize()?,
                handle: File::open(path)?,
            })
        };
        open().with_context(|| format!("cannot open the state folder {}", path.display()))
    }

    pub fn create(path: &Path) -> Result<Self> {
        for folder in ["releases", "images", BODIES] {
            let created = fs::create_dir_all(path.join(folder));
            created
                .with_context(|| format!("cannot create the state folder {}", path.display()))?;
        }
        Self::open(path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes write access away from other users, who can then only create files in [`BODIES`]. An
    /// emptyDir starts out world-writable.
    pub fn restrict_to_owner(&self) -> Result<()> {
        let modes = [
            (".", 0o755),
            ("releases", 0o755),
            ("images", 0o755),
            (BODIES, 0o1733),
        ];
        for (folder, mode) in modes {
            fs::set_permissions(self.path.join(folder), Permissions::from_mode(mode))
                .with_context(|| {
                    format!(
                        "cannot keep the workers from writing to {}",
                        self.path.display()
                    )
                })?;
        }
        Ok(())
    }

    /// Returns an id that is unique among the proxies on this machine, and survives a restart.
    pub fn id(&self) -> String {
        fingerprint(self.path.as_os_str().as_encoded_bytes())[..8].into()
    }

    /// Locks the folder against other supervisors for as long as the returned file is open.
    pub fn lock(&self) -> Result<File> {
        let file = File::create(self.path.join("lock"))?;
        ensure!(
            file.try_lock().is_ok(),
            "another rota-proxy is running in {}",
            self.path.display()
        );
        Ok(file)
    }

    /// Returns the path of the API's Unix socket. Such a path is limited to 107 bytes, so this one
    /// goes through the folder's descriptor.
    pub fn control_socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/control.sock", self.handle.as_raw_fd()).into()
    }

    pub fn binary(&self, release: &Release) -> PathBuf {
        self.path.join("releases").join(release.as_str())
    }

    /// Returns the staged releases.
    pub fn releases(&self) -> Vec<Release> {
        self.entries("releases")
            .filter_map(|entry| entry.file_name().into_string().ok()?.try_into().ok())
            .collect()
    }

    /// Lists a subfolder, skipping whatever cannot be read.
    fn entries(&self, folder: &str) -> impl Iterator<Item = DirEntry> {
        let entries = fs::read_dir(self.path.join(folder));
        entries.into_iter().flatten().filter_map(Result::ok)
    }

    /// Reads the config level from a staged binary, without running it.
    pub fn config_level(&self, release: &Release) -> io::Result<ConfigLevel> {
        File::open(self.binary(release)).map(ConfigLevel::of_binary)
    }

    /// Copies a binary into the folder. The copy is named after its digest, and appears under that
    /// name only once it is complete.
    pub fn stage(&self, binary: &Path) -> Result<Release> {
        self.copy_in(binary).with_context(|| {
            format!(
                "cannot stage {} in {}",
                binary.display(),
                self.path.display()
            )
        })
    }

    fn copy_in(&self, binary: &Path) -> io::Result<Release> {
        let mut source = File::open(binary)?;
        if !source.metadata()?.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        let mut file = NamedTempFile::new_in(self.path.join("releases"))?;
        io::copy(&mut source, &mut file)?;
        file.rewind()?;
        let release = Release::of(&mut file)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o555))?;
        // The file is closed first, since a file that is open for writing cannot be executed.
        file.into_temp_path().persist(self.binary(&release))?;
        Ok(release)
    }

    /// Checks that a release is staged, and that its file matches its digest.
    pub fn verify(&self, release: &Release) -> Result<()> {
        let found = File::open(self.binary(release)).and_then(Release::of);
        let found = found.with_context(|| format!("release {} is not staged", release.short()))?;
        ensure!(
            found == *release,
            "the staged file of release {} is damaged",
            release.short()
        );
        Ok(())
    }

    /// Removes the releases that were staged before `latest`, except those in `keep`. One that was
    /// staged later stays, since an upgrade to it may be about to start.
    pub fn prune(&self, latest: &Release, keep: &[&Release]) -> io::Result<()> {
        let cutoff = self.binary(latest).metadata()?.modified()?;
        for entry in fs::read_dir(self.path.join("releases"))? {
            let entry = entry?;
            if entry.metadata()?.modified()? < cutoff
                && keep.iter().all(|kept| entry.file_name() != kept.as_str())
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Records which release a container image holds.
    pub fn record_image(&self, image: String, release: Release) -> Result<()> {
        let path = self.path.join("images").join(fingerprint(image.as_bytes()));
        write_atomically(&path, &serde_json::to_vec(&Image { image, release })?)
    }

    /// Returns the release of each recorded image, if that release is still staged.
    pub fn images(&self) -> BTreeMap<String, Release> {
        let mut images = BTreeMap::new();
        for entry in self.entries("images") {
            if let Ok(content) = fs::read(entry.path())
                && let Ok(Image { image, release }) = serde_json::from_slice(&content)
                && self.binary(&release).exists()
            {
                images.insert(image, release);
            }
        }
        images
    }

    pub fn record(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.path.join("record.json")).ok()?).ok()
    }

    pub fn set_record(&self, record: &Record) -> Result<()> {
        write_atomically(&self.path.join("record.json"), &serde_json::to_vec(record)?)
    }

    pub fn saved_config(&self) -> PathBuf {
        self.path.join(BOOT_CONFIG)
    }
}

/// Writes a file that only its owner can read. A reader sees the old content or the new, never a
/// partial file.
pub fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(content)?;
        file.persist(path)?;
        io::Result::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
