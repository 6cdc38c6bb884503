//! The images that `make images` builds, and further releases of the proxy.

use std::fs;

use anyhow::{Context, Result};
use rota_protocol::release::Release;

use crate::command::{Run, command, root};

/// The tag of every image that `make images` builds.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A proxy image, and the digest of the binary in it.
pub struct ProxyImage {
    pub name: String,
    pub release: Release,
}

impl ProxyImage {
    /// The one that the chart ships.
    pub fn shipped() -> Result<Self> {
        Ok(Self { name: format!("rota-proxy:{VERSION}"), release: Release::of(&binary()?[..])? })
    }

    /// Builds another release: the same binary with `suffix` appended, which changes its digest and nothing else.
    pub fn build(suffix: &str) -> Result<Self> {
        let name = format!("rota-proxy:{VERSION}-{suffix}");
        let binary = [&binary()?, suffix.as_bytes()].concat();
        let folder = tempfile::tempdir()?;
        let copy = folder.path().join("rota-proxy");
        fs::write(&copy, &binary)?;
        command("e2e/build-image.sh proxy/Dockerfile").arg(copy).arg(&name).run()?;
        Ok(Self { name, release: Release::of(&binary[..])? })
    }
}

fn binary() -> Result<Vec<u8>> {
    fs::read(root().join("bin/rota-proxy")).context("cannot read bin/rota-proxy: run `make images`")
}
