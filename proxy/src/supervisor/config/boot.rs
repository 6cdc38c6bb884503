//! Reads the config that the operator has saved for new pods.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rota_protocol::boot_parts::PartIndex;
use rota_protocol::config::Config;
use rota_protocol::control::PublishedConfig;
use rota_protocol::pod::{BOOT_CONFIG, BOOT_DIR, BOOT_INDEX, BOOT_OUTGROWN, BOOT_PARTS_DIR};
use tracing::warn;

use super::saved;

/// Returns the config, and whether it is the fleet's latest. If it is not, it is an older one or a
/// placeholder.
pub fn read() -> Result<(PublishedConfig, bool)> {
    let folder = Path::new(BOOT_DIR);
    let is_outgrown = folder.join(BOOT_OUTGROWN).exists();
    if is_outgrown {
        match read_parts(&folder.join(BOOT_INDEX)) {
            Ok(published) => return Ok((published, true)),
            Err(cause) => warn!(
                "not ready until the operator sends the config, which is too large for the boot \
                 Secret and cannot be read from parts: {cause:#}"
            ),
        }
    }
    Ok((saved::read(&folder.join(BOOT_CONFIG))?, !is_outgrown))
}

fn read_parts(index: &Path) -> Result<PublishedConfig> {
    let text = fs::read(index).with_context(|| index.display().to_string())?;
    let index: PartIndex = serde_json::from_slice(&text)?;
    let published = index
        .join(|name| fs::read(Path::new(BOOT_PARTS_DIR).join(name)))
        .context(BOOT_PARTS_DIR)?;
    Config::read_settings_lenient(&published.config)?;
    Ok(published)
}
