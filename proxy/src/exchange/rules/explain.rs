//! `rota-proxy explain`: what would become of a request that a user describes with a URL and header
//! lines.
//!
//! The description is turned into the bytes that a client would send, so that it meets the same
//! parser and limits.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use rota_http::h1::Decoder;
use rota_http::port_in;
use rota_protocol::inspect::{ExplainRequest, Explanation};

use super::ListenerConfig;
use crate::exchange::{Failure, LocalResponse};

/// The client's address if the user names none. It is reserved for documentation (RFC 5737).
const DEFAULT_CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

/// `listeners` are sorted by their ports.
pub fn explain(
    request: &ExplainRequest,
    listeners: &[(u16, Arc<ListenerConfig>)],
) -> Result<Explanation, String> {
    let url = Url::parse(&request.url)?;
    let listener = choose_listener(listeners, request.listener.as_deref(), &url)?;
    let text = request_text(request, &url, listener.egress.is_some())?;
    let client = request.client.unwrap_or(DEFAULT_CLIENT).to_canonical();
    match Decoder::request(&listener.head_limits).decode_head(&mut text.as_str().into()) {
        Ok(Some(head)) => Ok(listener.explain(head, client)),
        Ok(None) => Err("that is not a whole request".into()),
        Err(error) => Ok(Explanation {
            listener: listener.name.clone(),
            client,
            matched: None,
            outcome: LocalResponse::of_failure(Failure::BadHead(error)).describe(),
        }),
    }
}

/// A URL that is split but not normalized. Its path keeps any dot segments and escapes, as the
/// proxy would get them.
struct Url<'a> {
    is_https: bool,
    authority: &'a str,
    /// The path and query. It may lack its first slash.
    target: &'a str,
}

impl<'a> Url<'a> {
    fn parse(url: &'a str) -> Result<Self, String> {
        let error = |problem| format!("{url:?} {problem}");
        let (is_https, rest) = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            _ => return Err(error("does not begin with http:// or https://")),
        };
        let rest = rest.split('#').next().unwrap_or_default();
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        match authority.rsplit('@').next().unwrap_or_default() {
            "" => Err(error("has no host")),
            _ if rest.contains(is_separator) => Err(error(
                "has a space or a control character: percent-encode it",
            )),
            authority => Ok(Self {
                is_https,
                authority,
                target,
            }),
        }
    }

    fn explicit_port(&self) -> Option<u16> {
        str::from_utf8(port_in(self.authority.as_bytes())?)
            .ok()?
            .parse()
            .ok()
    }
}

fn is_separator(character: char) -> bool {
    character == ' ' || character.is_ascii_control()
}

/// Takes the listener named `name`, or else one for the URL's scheme, preferably on the URL's port.
fn choose_listener<'a>(
    listeners: &'a [(u16, Arc<ListenerConfig>)],
    name: Option<&str>,
    url: &Url,
) -> Result<&'a ListenerConfig, String> {
    let (scheme, default_port) = if url.is_https {
        ("HTTPS", 443)
    } else {
        ("HTTP", 80)
    };
    let chosen = listeners
        .iter()
        .filter(|(_, listener)| match name {
            Some(name) => listener.name == name,
            None => {
                listener.egress.is_none()
                    && !listener.is_tcp
                    && !listener.is_gateway()
                    && listener.tls.is_some() == url.is_https
            }
        })
        .min_by_key(|(port, _)| *port != url.explicit_port().unwrap_or(default_port));
    if let Some((_, listener)) = chosen {
        return Ok(listener);
    }
    let names: Vec<_> = listeners
        .iter()
        // The names of Gateways are their namespaces' own business.
        .filter(|(_, listener)| !listener.is_gateway())
        .map(|(_, listener)| listener.name.as_str())
        .collect();
    let names = names.join(", ");
    Err(match name {
        Some(name) if name.contains('/') => format!("there is no Gateway port {name}"),
        Some(name) => format!("there is no listener {name:?}, only {names}"),
        None => format!("no listener routes {scheme}: name one of {names}"),
    })
}

fn request_text(
    request: &ExplainRequest,
    url: &Url,
    is_for_forward_proxy: bool,
) -> Result<String, String> {
    let method = request.method.as_deref().unwrap_or("GET");
    if method.is_empty() || method.contains(is_separator) {
        return Err(format!("{method:?} is not a method"));
    }
    let Url {
        authority, target, ..
    } = url;
    let slash = if target.starts_with('/') { "" } else { "/" };
    let mut text = match (is_for_forward_proxy, url.is_https) {
        (false, _) => format!("{method} {slash}{target}"),
        (true, false) => format!("{method} http://{authority}{slash}{target}"),
        (true, true) if url.explicit_port().is_some() => format!("CONNECT {authority}"),
        (true, true) => format!("CONNECT {authority}:443"),
    };
    text.push_str(" HTTP/1.1\r\n");
    let mut has_host = false;
    for line in &request.headers {
        let Some((name, _)) = line
            .split_once(':')
            .filter(|_| !line.contains(['\r', '\n']))
        else {
            return Err(format!(
                "{line:?} is not a header, such as \"Accept: text/html\""
            ));
        };
        has_host |= name.eq_ignore_ascii_case("host");
        text.extend([line, "\r\n"]);
    }
    if !has_host {
        text.extend(["Host: ", authority, "\r\n"]);
    }
    Ok(text + "\r\n")
}
