//! The filter for a rule's `compression`.

use rota_protocol::config::{Coding, Compression};
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::coding::{self, Encoder, SavedEncoder};
use super::{has_no_transform, keep_etag_weak, may_transform, media_type};
use crate::filter::{Answer, Filter, Request, Response, Result};

/// The most input that one call of the body hook compresses.
const MAX_CHUNK: usize = 64 << 10;

/// The compressible media types, besides `text/*`, `*+json` and `*+xml`.
const COMPRESSIBLE_TYPES: [&str; 9] = [
    "application/javascript",
    "application/json",
    "application/wasm",
    "application/x-javascript",
    "application/x-ndjson",
    "application/xml",
    "application/yaml",
    "font/otf",
    "font/ttf",
];

pub struct Compress(pub Compression);

#[derive(Default)]
pub struct State {
    /// Negotiated in the request hook, before any other filter can change `Accept-Encoding`.
    coding: Option<Coding>,
    accepts_gzip: bool,
    /// Set once the response is known to be compressed.
    encoder: Option<Encoder>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedState {
    coding: Option<Coding>,
    accepts_gzip: bool,
    encoder: Option<SavedEncoder>,
}

impl State {
    fn encoder(&mut self) -> Result<&mut Encoder> {
        Ok(self.encoder.as_mut().ok_or("no coding was chosen")?)
    }

    /// A compressor takes about a megabyte for as long as its response lasts. When memory is tight,
    /// a response gets gzip without a compressor of its own, or else is not compressed.
    fn new_encoder(&self, is_memory_tight: bool) -> Option<Encoder> {
        let coding = self.coding?;
        if is_memory_tight {
            self.accepts_gzip.then(Encoder::stateless_gzip)
        } else {
            Some(Encoder::new(coding))
        }
    }
}

impl Compress {
    fn is_compressible(&self, response: &Response) -> bool {
        let min_size = self.0.min_size.bytes().max(1) as u64;
        may_transform(response)
            && response.headers().get("content-encoding").is_none()
            && response.size_hint().is_none_or(|size| size >= min_size)
            && is_compressible_type(&media_type(response.headers()).0)
    }
}

impl Filter for Compress {
    type State = State;

    async fn request(
        &self,
        state: &mut State,
        request: &mut Request<'_>,
    ) -> Result<Option<Answer>> {
        let headers = request.headers();
        state.coding =
            coding::negotiate(headers, &self.0.algorithms).filter(|_| !has_no_transform(headers));
        state.accepts_gzip =
            self.0.algorithms.contains(&Coding::Gzip) && coding::is_accepted(headers, Coding::Gzip);
        Ok(None)
    }

    fn response(
        &self,
        state: &mut State,
        request: &Request,
        response: &mut Response,
    ) -> Result<()> {
        keep_etag_weak(request, response);
        let is_compressible = self.is_compressible(response);
        debug!(is_compressible, negotiated = ?state.coding, "checked a response for compression");
        if is_compressible || response.status() == 304 {
            add_vary(response)?;
        }
        if is_compressible && let Some(encoder) = state.new_encoder(response.is_memory_tight) {
            response.change_body();
            response
                .headers_mut()
                .set("Content-Encoding", encoder.coding().name())?;
            state.encoder = Some(encoder);
        }
        Ok(())
    }

    fn body(&self, state: &mut State, input: &mut &[u8], output: &mut Vec<u8>) -> Result<()> {
        let encoder = state.encoder()?;
        let (chunk, rest) = input.split_at(input.len().min(MAX_CHUNK));
        *input = rest;
        Ok(encoder.encode(chunk, output)?)
    }

    fn end_of_body(&self, state: &mut State, output: &mut Vec<u8>) -> Result<()> {
        Ok(state.encoder()?.finish(output)?)
    }

    fn memory(&self, state: &State) -> usize {
        state.encoder.as_ref().map_or(0, Encoder::memory)
    }

    fn save(&self, state: &State) -> Option<Vec<u8>> {
        let saved = SavedState {
            coding: state.coding,
            accepts_gzip: state.accepts_gzip,
            encoder: state.encoder.as_ref().map(Encoder::save),
        };
        serde_json::to_vec(&saved).ok()
    }

    fn restore(&self, saved: &[u8]) -> Result<State> {
        let saved: SavedState = serde_json::from_slice(saved)?;
        Ok(State {
            coding: saved.coding,
            accepts_gzip: saved.accepts_gzip,
            encoder: saved.encoder.map(Encoder::resume),
        })
    }
}

/// Adds `Vary: Accept-Encoding`, unless the response's `Vary` already covers that.
fn add_vary(response: &mut Response) -> Result<()> {
    let covers = |name: &[u8]| name == b"*" || name.eq_ignore_ascii_case(b"accept-encoding");
    if response.headers().list("vary").any(covers) {
        return Ok(());
    }
    response.headers_mut().append("Vary", "Accept-Encoding")
}

fn is_compressible_type(media_type: &[u8]) -> bool {
    let is_json_or_xml = media_type.ends_with(b"+json") || media_type.ends_with(b"+xml");
    let is_listed = |listed: &&str| listed.as_bytes() == media_type;
    media_type.starts_with(b"text/")
        || COMPRESSIBLE_TYPES.iter().any(is_listed)
        || (is_json_or_xml && !media_type.starts_with(b"application/grpc"))
}
