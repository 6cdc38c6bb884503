//! Further releases of the proxy. Each is built and loaded on every node when a test first asks for
//! it.

use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use rota_e2e::image::ProxyImage;

use super::TestEnv;

type Loaded = OnceLock<Result<ProxyImage>>;

impl TestEnv {
    /// Returns a second release that works.
    pub fn next_image(&self) -> Result<ProxyImage> {
        static IMAGE: Loaded = OnceLock::new();
        self.load_once(&IMAGE, || ProxyImage::build("next"))
    }

    /// Returns a release that responds to every request with 500.
    pub fn failing_image(&self) -> Result<ProxyImage> {
        static IMAGE: Loaded = OnceLock::new();
        self.load_once(&IMAGE, || ProxyImage::example("faulty"))
    }

    /// Returns a release whose workers panic as they start.
    pub fn crashing_image(&self) -> Result<ProxyImage> {
        static IMAGE: Loaded = OnceLock::new();
        self.load_once(&IMAGE, ProxyImage::crashing)
    }

    fn load_once(&self, loaded: &Loaded, build: fn() -> Result<ProxyImage>) -> Result<ProxyImage> {
        let image = loaded
            .get_or_init(|| build().and_then(|image| self.load_image(&image.name).map(|()| image)));
        image
            .as_ref()
            .cloned()
            .map_err(|error| anyhow!("{error:#}"))
    }
}
