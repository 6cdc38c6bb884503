//! Checks that imports go one way.
//!
//! The tables in this file are the rules. Each lists the top-level folders of a crate in order, and
//! a folder may import only folders that come before it. At any depth, sibling folders must not
//! import each other in a circle. Test modules follow the same rules as other code.
#![allow(clippy::unwrap_used)]

mod check;
mod parse;
mod resolve;
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use check::MayImport::{AnyEarlier, Only, UpTo};
use check::Order;
use resolve::Crate;

/// Cargo runs a test in the folder of its package.
const REPOSITORY: &str = "..";

const PROXY: &Order = &[
    ("os", AnyEarlier),
    ("telemetry", AnyEarlier),
    ("ipc", AnyEarlier),
    ("budget", AnyEarlier),
    ("routing", Only(&[])),
    ("net", AnyEarlier),
    ("upstream", AnyEarlier),
    ("filter", AnyEarlier),
    ("policy", AnyEarlier),
    ("exchange", AnyEarlier),
    ("server", AnyEarlier),
    ("migrate", AnyEarlier),
    ("worker", AnyEarlier),
    ("supervisor", UpTo("filter")),
    ("cli", AnyEarlier),
    ("fuzz", AnyEarlier),
];

const OPERATOR: &Order = &[
    ("resources", AnyEarlier),
    ("model", AnyEarlier),
    ("sources", AnyEarlier),
    ("compile", Only(&["model", "resources"])),
    ("rollout", Only(&["resources"])),
    ("cluster", AnyEarlier),
    ("link", AnyEarlier),
    ("fleet", AnyEarlier),
    ("controller", AnyEarlier),
    ("cli", AnyEarlier),
];

const HTTP: &Order = &[
    ("message", AnyEarlier),
    ("h1", AnyEarlier),
    ("hpack", Only(&[])),
    ("h2", AnyEarlier),
];

const TLS: &Order = &[
    ("record", AnyEarlier),
    ("session", AnyEarlier),
    ("handshake", AnyEarlier),
];

/// The crates that `rota-http` may depend on. Add only crates that do no I/O and read no clock.
const HTTP_DEPENDENCIES: &[&str] = &[
    "bytes",
    "http",
    "httparse",
    "httpdate",
    "itoa",
    "memchr",
    "percent-encoding",
    "serde",
    "thiserror",
];

/// The same for `rota-tls`. rustls does read the clock, but only to check certificates and tickets.
const TLS_DEPENDENCIES: &[&str] = &[
    "aws-lc-rs",
    "bytes",
    "rustls",
    "serde",
    "thiserror",
    "zeroize",
];

/// What `rota-http` and `rota-tls` must not use, with everything under it. A leading dot marks a
/// method.
const IO_AND_CLOCKS: &[&str] = &[
    "tokio",
    "std::env",
    "std::fs",
    "std::io::pipe",
    "std::io::stderr",
    "std::io::stdin",
    "std::io::stdout",
    "std::net::TcpListener",
    "std::net::TcpStream",
    "std::net::ToSocketAddrs",
    "std::net::UdpSocket",
    "std::os",
    "std::process",
    "std::thread",
    "std::time::Instant::now",
    "std::time::SystemTime::now",
    ".elapsed",
    "dbg",
    "eprint",
    "eprintln",
    "print",
    "println",
];

#[test]
fn the_proxys_folders_import_in_order() {
    assert_none(check::order(&read_crate("proxy/src"), PROXY));
}

#[test]
fn the_operators_folders_import_in_order() {
    assert_none(check::order(&read_crate("operator/src"), OPERATOR));
}

#[test]
fn the_http_crates_folders_import_in_order() {
    assert_none(check::order(&read_crate("proxy/http/src"), HTTP));
}

#[test]
fn the_tls_crates_folders_import_in_order() {
    assert_none(check::order(&read_crate("proxy/tls/src"), TLS));
}

#[test]
fn no_sibling_folders_import_each_other_in_a_circle() {
    let mut violations = Vec::new();
    for folder in [
        "proxy/src",
        "proxy/http/src",
        "proxy/protocol/src",
        "proxy/tls/src",
        "operator/src",
    ] {
        violations.extend(check::circles(&read_crate(folder)));
    }
    assert_none(violations);
}

#[test]
fn the_http_and_tls_crates_do_no_io_and_read_no_clock() {
    let rule = "rota-http and rota-tls must do no I/O and read no clock";
    for folder in ["proxy/http/src", "proxy/tls/src"] {
        assert_none(check::forbidden(&read_crate(folder), IO_AND_CLOCKS, rule));
    }
}

#[test]
fn the_http_and_tls_crates_depend_on_no_rota_crate_and_on_none_that_does_io() {
    let mut violations = Vec::new();
    for (package, allowed) in [
        ("rota-http", HTTP_DEPENDENCIES),
        ("rota-tls", TLS_DEPENDENCIES),
    ] {
        for dependency in dependencies(package) {
            let name = dependency["name"].as_str().unwrap();
            let is_allowed = dependency["kind"] == "dev" || allowed.contains(&name);
            if is_rota_crate(&dependency) || !is_allowed {
                violations.push(format!(
                    "{package} depends on {name}, but it may depend on no Rota crate, and outside \
                     its tests only on {allowed:?}"
                ));
            }
        }
    }
    assert_none(violations);
}

#[test]
fn the_operator_depends_on_no_rota_crate_but_the_protocol() {
    let mut violations = Vec::new();
    for dependency in dependencies("rota-operator") {
        let name = dependency["name"].as_str().unwrap();
        if is_rota_crate(&dependency) && name != "rota-protocol" {
            violations.push(format!(
                "operator/Cargo.toml: depends on {name}, but rota-protocol is the only Rota crate \
                 that the operator may depend on"
            ));
        }
    }
    assert_none(violations);
}

#[track_caller]
fn assert_none(violations: Vec<String>) {
    assert!(
        violations.is_empty(),
        "the rules in e2e/tests/imports/main.rs are broken:\n{}\n",
        violations.join("\n")
    );
}

/// Parses the library in `folder`. `bin/` is left out: its programs are crates of their own.
fn read_crate(folder: &str) -> Crate {
    let root = Path::new(REPOSITORY).join(folder);
    assert!(root.is_dir(), "{folder} is not a folder");
    let mut files = BTreeMap::new();
    let mut pending = vec![root.clone()];
    while let Some(path) = pending.pop() {
        if path.is_dir() && path != root.join("bin") {
            pending.extend(
                fs::read_dir(path)
                    .unwrap()
                    .map(|entry| entry.unwrap().path()),
            );
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(&root).unwrap().display().to_string();
            files.insert(name, fs::read_to_string(path).unwrap());
        }
    }
    Crate::parse(folder, &files)
}

/// Returns the direct dependencies of a package of the workspace, as `cargo metadata` lists them.
fn dependencies(package: &str) -> Vec<Value> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(REPOSITORY)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let Some(found) = packages.find(|found| found["name"] == package) else {
        panic!("the workspace has no package {package}");
    };
    found["dependencies"].as_array().unwrap().clone()
}

/// Rota's crates are not published, so they are the dependencies that are given by a path.
fn is_rota_crate(dependency: &Value) -> bool {
    dependency["path"].is_string()
}
