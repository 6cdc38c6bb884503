//! A fuzz target for each parser of the project's own. Each states what must hold for any input.

mod h2;
mod hpack;
mod snapshot;
mod tls;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use bytes::BytesMut;
use rota_http::h1::{Decoder, Encoder, ParseHead};
use rota_http::{
    Accounting, Event, HeadLimits, NextHop, RequestHead, RequestSource, ResponseHead, Version,
};
use rota_protocol::config::{Address, Cidr, Headers, Match, MaxBodySize};
use rota_protocol::units::BoundedDuration;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::routing::{FallThrough, PathRewrite, RouteTable};
use crate::server::proxy_protocol;

type Target = (&'static str, fn(&[u8]));

pub const TARGETS: [Target; 9] = [
    ("request", request),
    ("response", response),
    ("path", path),
    ("proxy-protocol", proxy_header),
    ("values", values),
    ("h2-frames", h2::frames),
    ("hpack", hpack::blocks),
    ("tls-records", tls::records),
    ("snapshots", snapshot::snapshots),
];

fn decode<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("a valid setting")
}

/// A head, and the content of its body if that is complete and well-formed.
type Message<H> = (H, Option<Vec<u8>>);

/// Decodes a message that arrives `step` bytes at a time, and is followed by the end of the
/// connection. Of a response, the first head counts even if it is an interim one.
fn decode_message<H: ParseHead>(
    input: &[u8],
    step: usize,
    mut decoder: Decoder<H>,
) -> Option<Message<H>> {
    let mut pieces = input.chunks(step);
    let mut buffer = BytesMut::new();
    let mut head = None;
    let mut content = Vec::new();
    loop {
        match decoder.decode(&mut buffer) {
            Some(Event::Head(decoded)) if decoded.body_framing().is_none() => {
                return Some((decoded, Some(content)));
            }
            Some(Event::Head(decoded)) => head = Some(decoded),
            Some(Event::Data(data)) => content.extend_from_slice(&data),
            Some(Event::Trailers(_)) => {}
            Some(Event::End) => return Some((head?, Some(content))),
            Some(Event::Reset(_)) => return Some((head?, None)),
            None => match pieces.next() {
                Some(piece) => buffer.extend_from_slice(piece),
                None => decoder.close(),
            },
        }
    }
}

fn decode_request(input: &[u8], step: usize, limits: &HeadLimits) -> Option<Message<RequestHead>> {
    decode_message(input, step, Decoder::request(limits))
}

/// A request does not depend on how its bytes are split, and the next hop reads what is sent on as
/// the same request.
fn request(input: &[u8]) {
    let limits = HeadLimits {
        initial_size: 128,
        large_size: 200,
        large_count: 2,
        max_fields: 1000,
        accounting: [Accounting::Packed, Accounting::Nginx][input.len() % 2],
    };
    let whole = decode_request(input, usize::MAX, &limits);
    let split = decode_request(input, 1 + input.len() % 7, &limits);
    let summary = |(head, content): &Message<RequestHead>| {
        (
            head.method().to_vec(),
            head.path().to_vec(),
            head.framing,
            content.clone(),
        )
    };
    assert_eq!(whole.as_ref().map(summary), split.as_ref().map(summary));

    let Some((mut head, _)) = whole.filter(|(head, _)| !head.is_connect()) else {
        return;
    };
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 80));
    let source = RequestSource::of(&head, address.ip(), false, |peer| peer == address.ip());
    if input.len().is_multiple_of(3) {
        source.set_ingress_nginx_headers(&mut head, 1);
    } else {
        source.set_standard_headers(&mut head, 1);
    }
    head.decrement_max_forwards();
    let mut sent = Vec::new();
    let hop = NextHop {
        address,
        set_headers: &Headers::new(),
    };
    Encoder::default().encode_request(Event::Head(&head), hop, &mut sent);
    let (next, _) = decode_request(&sent, usize::MAX, &HeadLimits::LARGEST)
        .expect("what is sent on is a request");
    assert_eq!(next.fields.as_bytes(), sent, "it has not been normalized");
    assert_eq!(
        (next.method(), next.path(), next.framing),
        (head.method(), head.path(), head.framing)
    );
    assert!(head.authority().is_empty() || next.authority() == head.authority());
}

/// A response does not depend on how its bytes are split, and the client reads what is sent on as
/// the same status and content.
fn response(input: &[u8]) {
    let decode =
        |input: &[u8], step| decode_message(input, step, Decoder::response(usize::MAX, false));
    let summary = |(head, content): &Message<ResponseHead>| (head.status(), content.clone());
    let whole = decode(input, usize::MAX);
    let expected = whole.as_ref().map(summary);
    assert_eq!(
        decode(input, 1 + input.len() % 7).as_ref().map(summary),
        expected
    );

    let Some((head, Some(content))) = whole else {
        return;
    };
    let data = (!content.is_empty()).then(|| Event::Data(content.into()));
    let mut encoder = Encoder::default();
    let mut sent = Vec::new();
    for event in [Event::Head(&head)]
        .into_iter()
        .chain(data)
        .chain([Event::End])
    {
        encoder.encode_response(event, Version::Http11, &mut sent);
    }
    assert_eq!(decode(&sent, usize::MAX).as_ref().map(summary), expected);
}

/// A rewritten target is always a valid target, and stays within the path that it was
/// rewritten to.
fn path(input: &[u8]) {
    static RULES: LazyLock<(RouteTable<PathRewrite>, RouteTable<()>)> = LazyLock::new(|| {
        let matches: [Match; 3] = decode(json!([
            {"pathPrefix": "/a"},
            {"pathRegex": "/b(.*)/(.*)", "mergeSlashes": true},
            {"pathPrefix": "/in"},
        ]));
        let rewrite = |r#match, whole, prefix| {
            (
                r#match,
                PathRewrite::new(whole, prefix, r#match).expect("it has a path"),
            )
        };
        let (mut front, mut back) = (RouteTable::default(), RouteTable::default());
        front.insert(
            &[],
            false,
            [
                rewrite(&matches[0], None, Some("/in")),
                rewrite(&matches[1], Some("/in/$1?$2"), None),
            ],
        );
        back.insert(&[], false, [(&matches[2], ())]);
        (front, back)
    });
    let get = |target: &[u8]| {
        let mut head = BytesMut::from(&[b"GET ", target, b" HTTP/1.0\r\n\r\n"].concat()[..]);
        Decoder::request(&HeadLimits::LARGEST)
            .decode_head(&mut head)
            .ok()
            .flatten()
    };
    let rewritten = get(input).and_then(|mut request| {
        RULES
            .0
            .find(&mut request, FallThrough::Never)
            .ok()?
            .target_for(&request)
            .ok()
    });
    if let Some(target) = rewritten {
        let mut next = get(&target)
            .filter(|next| next.target() == target)
            .expect("a valid target");
        assert_eq!(RULES.1.find(&mut next, FallThrough::Never), Ok(&()));
    }
}

/// A PROXY header is read the same whatever follows it, and no prefix of one is refused.
fn proxy_header(input: &[u8]) {
    if let Ok(Some(header @ (length, _))) = proxy_protocol::parse(input) {
        assert_eq!(proxy_protocol::parse(&input[..length]), Ok(Some(header)));
        assert!((1..length.min(300)).all(|part| proxy_protocol::parse(&input[..part]) == Ok(None)));
    }
}

/// A duration, a size or an address reads back as it is written.
fn values(input: &[u8]) {
    fn round_trip<T: DeserializeOwned + Serialize + PartialEq>(text: &str) {
        if let Ok(value) = serde_json::from_value::<T>(text.into()) {
            assert!(decode::<T>(json!(value)) == value);
        }
    }
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    round_trip::<BoundedDuration>(text);
    round_trip::<MaxBodySize>(text);
    round_trip::<Cidr>(text);
    if let Ok(address) = text.parse::<Address>() {
        assert!(
            address
                .to_string()
                .parse::<Address>()
                .is_ok_and(|again| again == address)
        );
    }
}
