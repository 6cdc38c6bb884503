//! The proxy under test.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::PipeReader;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::LazyLock;

use rota_protocol::client::{Client, Error};
use rota_protocol::control::{Status, WorkerState};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Message, Peer, eventually, free_address, merged, pool_of, signal};

/// The proxy that cargo built with the tests.
const BINARY: &str = env!("CARGO_BIN_EXE_rota-proxy");

/// The path of the proxy under test: `ROTA_PROXY` if that is set, and otherwise the one that cargo
/// built.
pub fn binary() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| match std::env::var("ROTA_PROXY") {
        Ok(path) if !path.is_empty() => {
            assert!(
                Path::new(&path).is_absolute(),
                "ROTA_PROXY is {path}: give an absolute path"
            );
            assert!(
                Path::new(&path).is_file(),
                "ROTA_PROXY is {path}, which is not a file"
            );
            path
        }
        _ => BINARY.into(),
    });
    &PATH
}

/// A `rota-proxy run` process. By default it has one listener, one worker with one thread, and one
/// route to the pool `web`.
pub struct Proxy {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub config: Value,
    folder: TempDir,
    process: Option<Child>,
}

/// Returns the path of one of the package's examples, which `cargo test` builds.
pub fn example(name: &str) -> PathBuf {
    let path = Path::new(BINARY).with_file_name("examples").join(name);
    assert!(
        path.exists(),
        "{} is missing: run `cargo test --workspace --no-run`",
        path.display()
    );
    path
}

impl Proxy {
    pub fn to(backend: SocketAddr, changes: Value) -> Self {
        let mut proxy = Self::prepare(backend, changes);
        proxy.start(Path::new(binary()));
        proxy
    }

    /// Starts a proxy whose one rule has these fields besides its pool.
    pub fn with_rule(backend: SocketAddr, fields: Value) -> Self {
        Self::to(backend, json!({"rule": fields}))
    }

    /// Writes the config without starting the proxy. In `changes`, `rule` stands for the one rule,
    /// `listener` for the one listener, and `pool` for the pool `web`.
    pub fn prepare(backend: SocketAddr, changes: Value) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        )
        .unwrap();
        let address = free_address();
        let config = json!({
            "workers": {"count": 1, "threads": 1},
            "shutdownDelay": "0s",
            "backendAddresses": {"allow": ["127.0.0.0/8", "::1/128"]},
            "listeners": [{"name": "http", "port": address.port()}],
            "routes": [{"name": "web", "rules": [{"pools": [{"name": "web"}]}]}],
            "pools": {"web": pool_of(&[backend])},
        });
        let mut proxy = Self {
            address,
            admin: free_address(),
            config,
            folder: TempDir::new().unwrap(),
            process: None,
        };
        proxy.edit(changes);
        proxy
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn run_command(&self, binary: &Path) -> Command {
        let mut command = Command::new(binary);
        command
            .args(["run", "--config", "config.yaml", "--state-dir", "state"])
            .current_dir(self.folder.path());
        command.args([
            "--bind",
            &self.address.ip().to_string(),
            "--admin",
            &self.admin.to_string(),
        ]);
        command
    }

    pub fn start(&mut self, binary: &Path) {
        self.start_with(self.run_command(binary).stdout(self.log_file("access-log")));
    }

    /// Starts the proxy with its access log and its error log going into one pipe.
    pub fn start_with_pipe(&mut self) -> PipeReader {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = self.run_command(binary().as_ref());
        self.process = Some(
            command
                .stdout(writer.try_clone().unwrap())
                .stderr(writer)
                .spawn()
                .unwrap(),
        );
        self.until("the proxy is ready", |status| status.ready);
        reader
    }

    pub fn start_with_descriptors(&mut self, limit: u32) {
        self.start_with_limit(&format!("--nofile={limit}"));
    }

    /// `limit` is an option of `prlimit`.
    pub fn start_with_limit(&mut self, limit: &str) {
        let own = self.run_command(binary().as_ref());
        let mut limited = Command::new("prlimit");
        limited
            .args([limit, binary()])
            .args(own.get_args())
            .current_dir(self.folder.path());
        self.start_with(limited.stdout(Stdio::null()));
    }

    pub fn log_file(&self, name: &str) -> File {
        File::options()
            .create(true)
            .append(true)
            .open(self.path(name))
            .unwrap()
    }

    pub fn start_with(&mut self, command: &mut Command) {
        self.process = Some(command.stderr(self.log_file("log")).spawn().unwrap());
        eventually("the proxy is ready", || {
            self.try_status().is_some_and(|status| status.ready)
        });
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("the supervisor exits", || {
            self.process.as_mut().unwrap().try_wait().unwrap().is_some()
        });
        self.process.take().unwrap().wait().unwrap()
    }

    /// Changes the config file, without telling the proxy.
    pub fn edit(&mut self, mut changes: Value) {
        for (alias, pointer) in [
            ("rule", "/routes/0/rules/0"),
            ("listener", "/listeners/0"),
            ("pool", "/pools/web"),
        ] {
            if let Some(change) = changes.as_object_mut().unwrap().remove(alias) {
                let section = self.config.pointer_mut(pointer).unwrap();
                *section = merged(section.take(), change);
            }
        }
        self.config = merged(self.config.take(), changes);
        fs::write(
            self.path("config.yaml"),
            rota_protocol::yaml::to_string(&self.config).unwrap(),
        )
        .unwrap();
    }

    /// Changes the config, and waits until every worker serves it.
    pub fn reload(&mut self, changes: Value) {
        let before = self.status().config_revision;
        self.edit(changes);
        signal(self.pid(), Signal::HUP);
        self.until("every worker has the new config", |status| {
            let is_current = status
                .workers
                .iter()
                .all(|worker| worker.config_revision == status.config_revision);
            status.config_revision != before && is_current
        });
    }

    /// Sends a patch that has these fields, and waits until every worker has applied it.
    pub fn patch(&self, fields: Value) -> Result<(), Error> {
        let base = self.status().config_revision;
        let revision = format!("{base}+");
        let empty = json!({
            "base": base,
            "revision": revision,
            "routes": {"start": 0, "removed": 0, "added": []},
            "pools": {},
            "endpoints": {},
        });
        let patch = serde_json::from_value(merged(empty, fields)).unwrap();
        self.call(async |client| client.patch_config(&patch).await)?;
        self.until("every worker has the patch", |status| {
            status
                .workers
                .iter()
                .all(|worker| worker.config_revision == revision)
        });
        Ok(())
    }

    /// Runs a subcommand on this proxy's state folder.
    pub fn command(&self, name: &str, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
        Command::new(binary())
            .args([name, "--state-dir"])
            .arg(self.path("state"))
            .args(arguments)
            .output()
            .unwrap()
    }

    /// Runs another program in this proxy's folder, with the file `input` as its input, and returns
    /// its output.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        String::from_utf8_lossy(&self.run_for_bytes(line)).into()
    }

    #[track_caller]
    pub fn run_for_bytes(&self, line: &str) -> Vec<u8> {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.folder.path());
        command.stdin(File::open(self.path("input")).map_or(Stdio::null(), Stdio::from));
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("{line}: {error}; `make check` installs it"));
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        output.stdout
    }

    /// Makes one call of the control API.
    pub fn call<T>(
        &self,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(async {
                let stream = tokio::net::UnixStream::connect(self.path("state/control.sock")).await;
                call(
                    &mut Client::new(stream.map_err(|error| Error::Transport(error.to_string()))?)
                        .await?,
                )
                .await
            })
    }

    fn try_status(&self) -> Option<Status> {
        self.call(async |client| client.status().await).ok()
    }

    pub fn status(&self) -> Status {
        self.until("the supervisor responds", |_| true)
    }

    #[track_caller]
    pub fn until(&self, what: &str, condition: impl Fn(&Status) -> bool) -> Status {
        let mut status = None;
        eventually(what, || {
            status = self.try_status().filter(&condition);
            status.is_some()
        });
        status.unwrap()
    }

    /// Waits until there are exactly `count` workers, all of them ready, and returns their process
    /// ids by slot.
    #[track_caller]
    pub fn ready_workers(&self, count: usize) -> Vec<u32> {
        let status = self.until("the workers are ready", |status| {
            status.workers.len() == count
                && status
                    .workers
                    .iter()
                    .all(|worker| worker.state == WorkerState::Ready)
        });
        status.workers.iter().map(|worker| worker.pid).collect()
    }

    pub fn connect(&self) -> Peer {
        Peer::connect(self.address).unwrap()
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Message {
        self.connect().get(target)
    }

    /// Sends a request on a new connection, and leaves its response to be read later. The proxy may
    /// see the request after others that are sent later: use [`Self::begin`] where that matters.
    pub fn send_unordered(&self, request: &str) -> Peer {
        let mut client = self.connect();
        client.write(request).unwrap();
        client
    }

    /// Like [`Self::begin_with`], for a GET.
    #[track_caller]
    pub fn begin(&self, target: &str) -> Peer {
        self.begin_with(&format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    /// Sends a request on a new connection, and returns once the proxy has started to handle it, so
    /// that it comes before every later request. Only a single thread guarantees that order, so
    /// this panics on a proxy that has more.
    #[track_caller]
    pub fn begin_with(&self, request: &str) -> Peer {
        let workers = &self.config["workers"];
        assert!(
            workers["count"] == 1 && workers["threads"] == 1,
            "`begin` cannot keep requests in order with the workers {workers}: \
             use `send_unordered`, and wait for a condition"
        );
        let client = self.send_unordered(request);
        // The proxy rejects these two requests at once. The first is accepted after `client`, but
        // may be served just before it. The second is sent only after that.
        for _ in 0..2 {
            assert_eq!(self.connect().send("?\r\n\r\n").status(), 400);
        }
        client
    }

    /// Requests a page that [a gate](super::Gate::page_backend) holds, and reads its head.
    pub fn begin_page(&self) -> Peer {
        let mut client = self.send_unordered("GET /hold HTTP/1.1\r\nHost: test\r\n\r\n");
        assert_eq!(client.read_head().unwrap().status(), 200);
        client
    }

    #[track_caller]
    pub fn wait_for_drain(&self) {
        self.until("a worker drains", |status| {
            let mut states = status.workers.iter().map(|worker| worker.state);
            states.any(|state| state == WorkerState::Draining)
        });
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// Returns the log with every line that a proxy with one worker has logged so far. Lines are
    /// written with a delay, so this causes one more and waits for it.
    pub fn flushed_log(&self) -> String {
        let count = || self.log().matches("no Host header").count();
        let before = count();
        self.connect().send("GET / HTTP/1.1\r\n\r\n");
        eventually("the log has caught up", || count() > before);
        self.log()
    }

    /// Waits until the access log has `count` lines, and returns them.
    #[track_caller]
    pub fn access_log(&self, count: usize) -> Vec<String> {
        let read = || fs::read_to_string(self.path("access-log")).unwrap();
        eventually(&format!("the access log has {count} lines"), || {
            read().matches('\n').count() >= count
        });
        read().lines().map(str::to_owned).collect()
    }

    /// Scrapes the metrics. Retries if the supervisor replaces itself at that moment.
    pub fn metrics(&self) -> String {
        let mut response = None;
        eventually("a scrape succeeds", || {
            let mut scraper = Peer::connect(self.admin).unwrap();
            response = scraper
                .write("GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n")
                .and_then(|()| scraper.read())
                .ok();
            response.is_some()
        });
        response.unwrap().text().into()
    }

    #[track_caller]
    pub fn wait_for_metric(&self, line: &str) {
        eventually(&format!("the metrics say {line}"), || {
            self.metrics().lines().any(|own| own == line)
        });
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || {
            self.log().contains(text)
        });
    }
}

impl Drop for Proxy {
    /// The workers end by themselves once their supervisor is gone.
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
        if std::thread::panicking() {
            eprintln!(
                "{}",
                self.log().lines().take(200).collect::<Vec<_>>().join("\n")
            );
        }
    }
}
