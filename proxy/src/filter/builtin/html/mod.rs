//! The filter for a rule's `html`. This file decides which responses are rewritten, and
//! decompresses them. `page` runs the rewriter, with the handlers in `edits` and `emails`.

mod edits;
mod emails;
mod output;
mod page;
mod ranges;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use encoding_rs::{Encoding, X_USER_DEFINED};
use rota_protocol::config::{Coding, Html};
use rota_protocol::decode::FieldError;
use tracing::{debug, warn};

pub use self::emails::email_script_rule;
use self::page::{Page, RewriteSettings};
pub use self::ranges::RangeCheck;
use super::coding::{self, Decoder};
use super::{keep_etag_weak, may_transform, media_type};
use crate::filter::{Answer, Filter, Headers, Request, Response, Result};
use crate::telemetry::metrics::{RouteEvent, RouteMetrics};

/// One call of the body hook returns once it has rewritten, or produced, about this many bytes.
const BYTES_PER_CALL: usize = 32 << 10;

pub struct RewriteHtml {
    settings: RewriteSettings,
    is_dry_run: bool,
    metrics: Arc<RouteMetrics>,
}

#[derive(Default)]
pub struct State {
    /// `None` if the body is not compressed.
    decoder: Option<Decoder>,
    /// `None` if the response is not rewritten, and after an error in a dry run.
    page: Option<Page>,
}

impl RewriteHtml {
    pub fn new(config: &Html, metrics: &Arc<RouteMetrics>) -> Result<Self, FieldError> {
        Ok(Self {
            settings: RewriteSettings::new(config)?,
            is_dry_run: config.dry_run,
            metrics: metrics.clone(),
        })
    }

    /// Passes the start of `input` through the decoder and the rewriter.
    fn rewrite(&self, state: &mut State, input: &mut &[u8], output: &mut Vec<u8>) -> Result<()> {
        let Some(page) = &mut state.page else {
            *input = &[];
            return Ok(());
        };
        let chunk_size = self.settings.chunk_size;
        let mut rewritten = 0;
        while !input.is_empty() && rewritten < BYTES_PER_CALL && output.len() < BYTES_PER_CALL {
            if let Some(decoder) = &mut state.decoder {
                let chunk = decoder.decode(input, chunk_size)?;
                page.write(&self.settings, &chunk, output)?;
            } else {
                let (chunk, rest) = input.split_at(input.len().min(chunk_size));
                *input = rest;
                page.write(&self.settings, chunk, output)?;
            }
            rewritten += chunk_size;
        }
        Ok(())
    }

    fn finish(&self, state: &mut State, output: &mut Vec<u8>) -> Result<()> {
        if let Some(decoder) = &state.decoder {
            decoder.finish()?;
        }
        if let Some(page) = &mut state.page {
            page.end(&self.settings, output)?;
        }
        Ok(())
    }

    /// Updates the metrics after a body hook. In a dry run, this also swallows the hook's error,
    /// since a dry run must never affect the response.
    fn record_result(&self, state: &mut State, result: Result<()>) -> Result<()> {
        if let Some(page) = &mut state.page {
            self.record_progress(page);
        }
        if self.is_dry_run
            && let Err(error) = &result
        {
            debug!(route = &*self.metrics.name, "ending a dry run: {error}");
            *state = State::default();
            self.count_skipped("error");
            return Ok(());
        }
        result
    }

    fn record_progress(&self, page: &mut Page) {
        let is_dry_run = self.is_dry_run;
        for (change, count) in page.take_change_counts() {
            if count > 0 {
                let event = RouteEvent::HtmlChange { change, is_dry_run };
                self.metrics.count_event(event, count);
            }
        }
        if let Some(abort) = page.take_abort() {
            let route = &*self.metrics.name;
            warn!(
                route,
                "the rest of a page is sent as it is: {}", abort.cause
            );
            self.count_skipped(abort.reason);
        }
    }

    fn count_skipped(&self, reason: &'static str) {
        debug!(route = &*self.metrics.name, reason, "not rewriting a page");
        self.metrics.count_event(RouteEvent::HtmlSkipped(reason), 1);
    }
}

impl Filter for RewriteHtml {
    type State = State;

    async fn request(&self, _: &mut State, request: &mut Request<'_>) -> Result<Option<Answer>> {
        if !self.is_dry_run {
            restrict_accept_encoding(request)?;
        }
        Ok(None)
    }

    fn response(
        &self,
        state: &mut State,
        request: &Request,
        response: &mut Response,
    ) -> Result<()> {
        if !self.is_dry_run
            && ranges::is_partial_page(request.headers(), response.status(), response.headers())
        {
            let message = "the backend sent a part of a page, and the whole could not be had: \
                           leave out Range";
            return Err(message.into());
        }
        keep_etag_weak(request, response);
        let (media_type, parameters) = media_type(response.headers());
        let charset = find_charset(parameters);
        if media_type != b"text/html" || !may_transform(response) {
            return Ok(());
        }
        state.decoder = match content_codings(response.headers())[..] {
            [] => None,
            [Some(coding)] => Some(Decoder::new(coding)),
            _ => {
                self.count_skipped("encoding");
                return Ok(());
            }
        };
        // Until the page declares its charset, x-user-defined passes its bytes through unchanged,
        // and inserted text is escaped to ASCII.
        let Ok(encoding) = charset.unwrap_or(X_USER_DEFINED).try_into() else {
            self.count_skipped("charset");
            return Ok(());
        };
        let route = &*self.metrics.name;
        debug!(route, self.is_dry_run, "rewriting a page");
        state.page = Some(Page::new(encoding, charset.is_none()));
        if self.is_dry_run {
            response.watch_body();
            return Ok(());
        }
        response.change_body();
        response.headers_mut().remove("content-encoding")
    }

    fn body(&self, state: &mut State, input: &mut &[u8], output: &mut Vec<u8>) -> Result<()> {
        let result = self.rewrite(state, input, output);
        self.record_result(state, result)
    }

    fn end_of_body(&self, state: &mut State, output: &mut Vec<u8>) -> Result<()> {
        let result = self.finish(state, output);
        self.record_result(state, result)
    }

    fn memory(&self, state: &State) -> usize {
        state.decoder.as_ref().map_or(0, Decoder::memory)
            + state.page.as_ref().map_or(0, Page::memory)
    }

    /// The parser's state cannot be saved, so a page stays until its end.
    fn save(&self, state: &State) -> Option<Vec<u8>> {
        state.page.is_none().then(Vec::new)
    }

    fn restore(&self, _: &[u8]) -> Result<State> {
        Ok(State::default())
    }
}

/// Limits `Accept-Encoding` to the codings that both this filter and the client can decode. The
/// client decodes any response that turns out not to be HTML.
fn restrict_accept_encoding(request: &mut Request) -> Result<()> {
    let is_supported = |name| coding::parse(name).is_some();
    if request.headers().list("accept-encoding").all(is_supported) {
        return Ok(());
    }
    let accepted = Coding::ALL
        .into_iter()
        .filter(|&coding| coding::is_accepted(request.headers(), coding))
        .map(Coding::name)
        .collect::<Vec<_>>()
        .join(", ");
    let value = if accepted.is_empty() {
        "identity"
    } else {
        &accepted
    };
    request.headers_mut().set("Accept-Encoding", value)
}

/// Returns the codings in `Content-Encoding`, with `None` for each unsupported one.
fn content_codings(response: &Headers) -> Vec<Option<Coding>> {
    response
        .list("content-encoding")
        .filter(|name| !name.eq_ignore_ascii_case(b"identity"))
        .map(coding::parse)
        .collect()
}

/// Returns the first known `charset` among the parameters of a `Content-Type`.
fn find_charset<'a>(mut parameters: impl Iterator<Item = &'a [u8]>) -> Option<&'static Encoding> {
    parameters.find_map(|parameter| {
        let (name, value) = parameter.split_at_checked("charset=".len())?;
        if !name.eq_ignore_ascii_case(b"charset=") {
            return None;
        }
        match value {
            [b'"', unquoted @ .., b'"'] => Encoding::for_label(unquoted),
            _ => Encoding::for_label(value),
        }
    })
}
