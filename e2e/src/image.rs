//! The images that `make images` builds, and further releases of the proxy.

use std::fs;
use std::os::unix::fs::PermissionsExt;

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
        let context = tempfile::tempdir()?;
        let copy = context.path().join("rota-proxy");
        fs::write(&copy, &binary)?;
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o755))?;
        fs::copy(root().join("proxy/Dockerfile"), context.path().join("Dockerfile"))?;
        command(&format!("docker build --quiet --tag {name}")).arg(context.path()).run()?;
        Ok(Self { name, release: Release::of(&binary[..])? })
    }
}

fn binary() -> Result<Vec<u8>> {
    fs::read(root().join("bin/rota-proxy")).context("cannot read bin/rota-proxy: run `make images`")
}
