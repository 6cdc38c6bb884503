//! Making other releases of the proxy, and upgrading to them.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rota_protocol::client::Error;
use rota_protocol::control::{Upgrade, UpgradePhase};
use rota_protocol::release::Release;

use super::{Proxy, binary, digest_of, eventually};

/// Returns the path of the last release's binary, or `None` if this checkout lacks its commit.
pub fn released() -> Option<&'static str> {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/build.sh");
        let built = Command::new(script)
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        assert!(built.status.success(), "the released proxy cannot be built");
        String::from_utf8(built.stdout).unwrap().trim().into()
    });
    if PATH.is_empty() {
        // Unlike `eprintln!`, this is shown for a test that does not fail.
        let line = format!("SKIPPED {}\n", std::thread::current().name().unwrap());
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    Some(PATH.as_str()).filter(|path| !path.is_empty())
}

impl Proxy {
    /// Creates an executable from the file `start`, with `end` appended. A shell writes it. If this
    /// process did, a child that another test forks meanwhile could keep the file open for writing,
    /// and then it could not be run.
    pub fn executable(&self, name: &str, start: &str, end: &str) -> (PathBuf, Release) {
        let path = self.path(name);
        let script = r#"{ cat "$1"; printf %s "$2"; } >"$0"; chmod +x "$0""#;
        assert!(
            Command::new("sh")
                .args(["-c", script])
                .arg(&path)
                .args([start, end])
                .status()
                .unwrap()
                .success()
        );
        let release = Release::of(File::open(&path).unwrap()).unwrap();
        (path, release)
    }

    /// Creates a new release by appending bytes to the proxy's binary.
    pub fn new_release(&self, name: &str) -> (PathBuf, Release) {
        self.executable(name, binary(), name)
    }

    /// Runs `rota-proxy upgrade`, and returns its output or its error message.
    pub fn upgrade(&self, binary: &Path) -> Result<String, String> {
        let output = self.command("upgrade", [binary]);
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() {
            Ok(text(output.stdout))
        } else {
            Err(text(output.stderr))
        }
    }

    /// Upgrades through the API to a file with this content, which `rota-proxy upgrade` may refuse.
    /// Waits for the rollback, and returns its cause.
    pub fn fail_to_upgrade(&self, name: &str, content: &str) -> String {
        let (file, release) = self.executable(name, "/dev/null", content);
        fs::rename(file, self.path(&format!("state/releases/{release}"))).unwrap();
        self.request_upgrade(&release, None, UpgradePhase::RolledBack);
        self.status().upgrade.unwrap().message
    }

    #[track_caller]
    pub fn upgrade_to(&self, name: &str) -> Release {
        let (binary, release) = self.new_release(name);
        self.upgrade(&binary)
            .and_then(|_| fs::remove_file(binary).map_err(|error| error.to_string()))
            .unwrap();
        release
    }

    #[track_caller]
    pub fn assert_all_run(&self, workers: usize, release: &Release) {
        for pid in self.ready_workers(workers).into_iter().chain([self.pid()]) {
            assert_eq!(digest_of(pid), *release);
        }
    }

    pub fn stage(&self, name: &str) -> Release {
        self.stage_copy(name, binary())
    }

    /// Stages the binary at `path`, with `name` appended.
    pub fn stage_copy(&self, name: &str, path: &str) -> Release {
        let (binary, release) = self.executable(name, path, name);
        fs::rename(binary, self.path(&format!("state/releases/{release}"))).unwrap();
        release
    }

    /// Requests an upgrade as the operator does. A supervisor that replaces itself drops its
    /// connections, and then the request is repeated.
    pub fn begin_upgrade(&self, release: &Release, hold_after: Option<u32>) {
        let upgrade = Upgrade {
            id: release.to_string(),
            release: release.clone(),
            hold_after,
        };
        eventually("the supervisor takes the request", || {
            match self.call(async |client| client.upgrade(&upgrade).await) {
                Err(Error::Transport(_)) => false,
                result => result.map(|_| true).unwrap(),
            }
        });
    }

    /// Requests an upgrade, and waits until it reaches the phase `until`.
    pub fn request_upgrade(&self, release: &Release, hold_after: Option<u32>, until: UpgradePhase) {
        self.begin_upgrade(release, hold_after);
        self.until("the upgrade reaches that phase", |status| {
            status
                .upgrade
                .as_ref()
                .is_some_and(|upgrade| upgrade.phase == until)
        });
    }
}
