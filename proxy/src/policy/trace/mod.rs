//! W3C trace context, and a span for each sampled request.

mod exporter;
mod otlp;

use std::time::{Duration, SystemTime};

use rota_http::RequestHead;
use rota_protocol::config::{RuleTracing, Tracing};
use serde::{Deserialize, Serialize};

pub use self::exporter::{configure, flush};
use super::variables::Variables;
use crate::telemetry::RequestRecord;

const SAMPLED: u8 = 1;
const MAX_NAME: usize = 256;

/// The content of a `traceparent` header.
#[derive(Debug, PartialEq)]
struct Context {
    trace: u128,
    span: u64,
    flags: u8,
}

/// The span of a sampled request that is under way.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Span {
    trace: [u8; 16],
    id: u64,
    parent: Option<u64>,
    name: String,
    /// Since the Unix epoch.
    start: Duration,
}

impl Context {
    /// Reads the header as the W3C's Trace Context §3.2 says. A later version may have more fields.
    fn parse(header: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(header).ok()?.split('-');
        let mut next = |digits: usize| {
            let is_hex = |text: &&str| {
                text.bytes()
                    .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
            };
            u128::from_str_radix(
                fields
                    .next()
                    .filter(|it| it.len() == digits)
                    .filter(is_hex)?,
                16,
            )
            .ok()
        };
        let (version, trace, span, flags) = (next(2)?, next(32)?, next(16)? as u64, next(2)? as u8);
        let is_valid =
            trace != 0 && span != 0 && version != 0xff && (version > 0 || fields.next().is_none());
        is_valid.then_some(Self {
            trace,
            span,
            flags: flags & SAMPLED,
        })
    }
}

/// Makes the request's `traceparent` name the proxy's span, if its rule is traced. Returns that
/// span if it is sampled.
pub fn start(
    settings: &Tracing,
    rule: Option<&RuleTracing>,
    route: &str,
    request: &mut RequestHead,
    client: (std::net::IpAddr, bool),
) -> Option<Span> {
    if !rule
        .and_then(|rule| rule.enabled)
        .unwrap_or(settings.all_rules)
    {
        return None;
    }
    let is_trusted = rule
        .and_then(|rule| rule.trust_incoming)
        .unwrap_or(settings.trust_incoming);
    let parent = match Vec::from_iter(request.fields.values("traceparent"))[..] {
        [only] if is_trusted => Context::parse(only),
        _ => None,
    };
    let (trace, flags) = match &parent {
        Some(parent) => (parent.trace, parent.flags),
        None => {
            request.fields.remove("tracestate");
            (
                fastrand::u128(1..),
                u8::from(fastrand::f64() * 100.0 < settings.sample_percent),
            )
        }
    };
    let id = fastrand::u64(1..);
    request.fields.remove("traceparent");
    request.fields.push(
        "traceparent",
        format!("00-{trace:032x}-{id:016x}-{flags:02x}").as_bytes(),
    );
    if flags != SAMPLED {
        return None;
    }
    let name = match rule.and_then(|rule| rule.span_name.as_ref()) {
        Some(name) => Variables::new(request, client.0, client.1).expand(name),
        None => [request.method(), b" ", route.as_bytes()].concat(),
    };
    Some(Span {
        trace: trace.to_be_bytes(),
        id,
        parent: parent.map(|parent| parent.span),
        name: shortened(&name),
        start: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
    })
}

fn shortened(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(MAX_NAME)]).into_owned()
}

impl Span {
    /// Queues the span for the collector. The query is left out, since it may hold secrets.
    pub fn finish(self, request: &RequestHead, record: &RequestRecord, route: &str) {
        let status = record.logged_status();
        let path = request.original_target().split(|byte| *byte == b'?').next();
        let mut attributes = vec![
            otlp::text("http.request.method", shortened(request.method())),
            otlp::text(
                "url.scheme",
                if record.is_secure { "https" } else { "http" },
            ),
            otlp::text("url.path", shortened(path.unwrap_or_default())),
            otlp::text(
                "server.address",
                shortened(&super::variables::host_of(request)),
            ),
            otlp::text("client.address", record.client.to_string()),
            otlp::number("http.response.status_code", status.into()),
            otlp::text("rota.route", route),
        ];
        attributes.extend(
            record
                .backend
                .map(|it| otlp::text("rota.backend", it.to_string())),
        );
        attributes.extend(
            record
                .error
                .as_deref()
                .map(|it| otlp::text("error.type", it)),
        );
        exporter::send(otlp::Span {
            trace_id: self.trace.into(),
            span_id: self.id.to_be_bytes().into(),
            parent_span_id: self.parent.map_or(Vec::new(), |id| id.to_be_bytes().into()),
            name: self.name,
            kind: otlp::SERVER,
            start_time_unix_nano: self.start.as_nanos() as u64,
            end_time_unix_nano: (self.start + record.began.elapsed()).as_nanos() as u64,
            attributes,
            status: (status >= 500).then_some(otlp::Status { code: otlp::ERROR }),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_continued() {
        let (trace, span) = (format!("{:032x}", 0xab), format!("{:016x}", 7));
        let expected = Some(Context {
            trace: 0xab,
            span: 7,
            flags: 1,
        });
        for header in [
            format!("00-{trace}-{span}-03"),
            format!("01-{trace}-{span}-01-more"),
        ] {
            assert_eq!(Context::parse(header.as_bytes()), expected);
        }
        for header in [
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{}-{span}-01", trace.to_uppercase()),
            format!("00-{trace}-{:016x}-01", 0),
            format!("00-{trace}-{span}"),
        ] {
            assert_eq!(Context::parse(header.as_bytes()), None, "{header}");
        }
    }
}
