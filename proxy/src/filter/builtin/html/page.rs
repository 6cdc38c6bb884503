//! Runs one page through the `lol_html` rewriter.

use std::borrow::Cow;
use std::sync::Arc;

use encoding_rs::Encoding;
use lol_html::send::{HtmlRewriter, Settings};
use lol_html::{AsciiCompatibleEncoding, MemorySettings, Selector};
use rota_protocol::config::{Html, HtmlEdit};
use rota_protocol::decode::FieldError;

use super::edits::{self, InsertionCounter};
use super::emails;
use super::output::{MAX_PARSER_MEMORY, SharedOutput, Sink};
use crate::filter::Result;

/// The length of the longest byte order mark (BOM).
const MAX_BOM: usize = 3;

/// What a rewriter and its output buffer take for an ordinary page.
const USUAL_MEMORY: usize = 96 << 10;

/// A rule's `html` config, with its selectors parsed.
pub struct RewriteSettings {
    edits: Vec<(Selector, Arc<HtmlEdit>)>,
    obfuscates_emails: bool,
    /// How many bytes to give the rewriter at a time.
    pub chunk_size: usize,
}

impl RewriteSettings {
    pub fn new(config: &Html) -> Result<Self, FieldError> {
        let mut edits = Vec::new();
        for edit in &config.edits {
            edits.push((edit.parse_selector()?, Arc::new(edit.clone())));
        }
        Ok(Self {
            edits,
            obfuscates_emails: config.obfuscate_emails,
            chunk_size: chunk_size_for(&config.edits),
        })
    }
}

/// Returns a chunk size whose output is about a megabyte at worst. The worst chunk has only the
/// shortest tags, and every edit applies to each of them.
fn chunk_size_for(edits: &[HtmlEdit]) -> usize {
    let mut inserted_per_tag = 0;
    for edit in edits {
        inserted_per_tag += edit.markup().map(String::len).sum::<usize>();
        for (name, value) in &edit.set_attributes {
            inserted_per_tag += name.len() + value.len();
        }
    }
    (("<p>".len() << 20) / inserted_per_tag.max(1)).clamp(16, 16 << 10)
}

/// The state of rewriting one response body.
pub struct Page {
    /// Set until enough bytes have arrived to look for a BOM, which overrides any declared charset.
    prelude: Option<Prelude>,
    /// `None` during the prelude, and after an abort. The rest of an aborted page passes unchanged.
    rewriter: Option<HtmlRewriter<'static, Sink>>,
    output: SharedOutput,
    abort: Option<Abort>,
    /// The input since the rewriter last put anything out. It may be one long tag.
    swallowed: usize,
}

/// The first bytes of a page, and the encoding to use if they are not a BOM.
struct Prelude {
    bytes: Vec<u8>,
    encoding: AsciiCompatibleEncoding,
    uses_meta_charset: bool,
}

/// Why a page is not rewritten to its end.
pub struct Abort {
    /// The value of the metric's label.
    pub reason: &'static str,
    /// The details, for the log.
    pub cause: String,
}

impl Page {
    /// With `uses_meta_charset`, a `<meta charset>` in the page replaces `encoding`.
    pub fn new(encoding: AsciiCompatibleEncoding, uses_meta_charset: bool) -> Self {
        Self {
            prelude: Some(Prelude {
                bytes: Vec::new(),
                encoding,
                uses_meta_charset,
            }),
            rewriter: None,
            output: SharedOutput::default(),
            abort: None,
            swallowed: 0,
        }
    }

    /// Rewrites the next bytes of the page, and appends whatever is complete to `output`.
    pub fn write(
        &mut self,
        settings: &RewriteSettings,
        bytes: &[u8],
        output: &mut Vec<u8>,
    ) -> Result<()> {
        if let Some(prelude) = &mut self.prelude {
            prelude.bytes.extend_from_slice(bytes);
            if prelude.bytes.len() < MAX_BOM {
                return Ok(());
            }
            return self.end_prelude(settings, output);
        }
        if let Some(rewriter) = &mut self.rewriter {
            if let Err(cause) = rewriter.write(bytes) {
                self.abort("limit", cause.to_string());
            }
        } else {
            output.extend_from_slice(bytes);
        }
        let start = output.len();
        self.output.lock().drain_into(output)?;
        self.swallowed = match output.len() - start {
            0 => self.swallowed.saturating_add(bytes.len()),
            _ => 0,
        };
        Ok(())
    }

    /// Returns about how much the rewriter takes, which it does not report.
    pub fn memory(&self) -> usize {
        USUAL_MEMORY + self.swallowed.min(MAX_PARSER_MEMORY)
    }

    /// Appends the rest of the rewritten page to `output`.
    pub fn end(&mut self, settings: &RewriteSettings, output: &mut Vec<u8>) -> Result<()> {
        self.end_prelude(settings, output)?;
        if let Some(rewriter) = self.rewriter.take()
            && let Err(cause) = rewriter.end()
        {
            self.abort("limit", cause.to_string());
        }
        self.output.lock().drain_into(output)
    }

    /// Returns the number of changes of each kind since the last call, with the kind's label.
    pub fn take_change_counts(&mut self) -> [(&'static str, u64); 2] {
        let mut output = self.output.lock();
        [
            ("edit", std::mem::take(&mut output.edited_elements)),
            ("email", std::mem::take(&mut output.hidden_emails)),
        ]
    }

    /// Returns why rewriting has stopped, if it has stopped since the last call.
    pub fn take_abort(&mut self) -> Option<Abort> {
        self.abort.take()
    }

    fn abort(&mut self, reason: &'static str, cause: String) {
        self.rewriter = None;
        self.abort = Some(Abort { reason, cause });
    }

    /// Chooses the page's encoding, starts the rewriter and gives it the bytes so far.
    fn end_prelude(&mut self, settings: &RewriteSettings, output: &mut Vec<u8>) -> Result<()> {
        let Some(prelude) = self.prelude.take() else {
            return Ok(());
        };
        match Encoding::for_bom(&prelude.bytes).map(|(encoding, _)| encoding.try_into()) {
            None => self.start_rewriter(settings, prelude.encoding, prelude.uses_meta_charset),
            Some(Ok(encoding)) => self.start_rewriter(settings, encoding, false),
            Some(Err(_)) => self.abort("charset", "it is in UTF-16".into()),
        }
        self.write(settings, &prelude.bytes, output)
    }

    fn start_rewriter(
        &mut self,
        settings: &RewriteSettings,
        encoding: AsciiCompatibleEncoding,
        uses_meta_charset: bool,
    ) {
        let memory = MemorySettings::new()
            .with_max_allowed_memory_usage(MAX_PARSER_MEMORY)
            .with_graceful_bail_out_on_memory_limit_exceeded(true);
        let mut builder = Settings::new_send()
            .with_encoding(encoding)
            .with_adjust_charset_on_meta_tag(uses_meta_charset)
            .with_strict(false)
            .with_memory_settings(memory)
            .with_graceful_bail_out_on_content_handler_error(true);
        let pending = InsertionCounter::default();
        for (selector, edit) in &settings.edits {
            let handlers = edits::handlers(edit.clone(), self.output.clone(), pending.clone());
            builder = builder.append_element_content_handler((Cow::Borrowed(selector), handlers));
        }
        if settings.obfuscates_emails {
            builder = emails::add_handlers(builder, &self.output);
        }
        self.rewriter = Some(HtmlRewriter::new(builder, Sink(self.output.clone())));
    }
}
