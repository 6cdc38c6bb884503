//! The URL of an auth service or a mirror.

use rota_protocol::config::{Address, Template};

use super::values::template;

/// The variables that can stand for a URL's whole host. They mean the Ingress's own host, since a
/// client must not choose where the proxy connects.
const OWN_HOST: [&str; 5] = [
    "$host",
    "${host}",
    "$http_host",
    "$best_http_host",
    "$server_name",
];

#[derive(Clone, PartialEq)]
pub struct Url {
    pub is_https: bool,
    /// `None` for the Ingress's own host.
    pub host: Option<String>,
    pub port: u16,
    pub path: Option<Template>,
}

impl Url {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (is_https, rest) = match text.split_once("://") {
            Some((scheme @ ("http" | "https"), rest)) => (scheme == "https", rest),
            _ => return Err("does not start with http:// or https://".into()),
        };
        let end = rest
            .get(1..)
            .and_then(|tail| tail.find(['/', '$', '?']))
            .map_or(rest.len(), |it| it + 1);
        let (authority, path) = rest.split_at(end);
        let with_port = authority
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = with_port.unwrap_or((authority, if is_https { 443 } else { 80 }));
        let host = (!OWN_HOST.contains(&host)).then(|| host.to_ascii_lowercase());
        let is_valid = format!("{}:{port}", host.as_deref().unwrap_or("own"))
            .parse::<Address>()
            .is_ok();
        if !is_valid
            || path.starts_with('$')
                && !path.starts_with("$request_uri")
                && !path.starts_with("$uri")
        {
            return Err("has a host that is not a name, an address or $host".into());
        }
        if path.contains([' ', '#']) {
            return Err("has a space or a #".into());
        }
        let slash = if path.starts_with('?') { "/" } else { "" };
        let path = (!path.is_empty())
            .then(|| template(&format!("{slash}{path}")))
            .transpose()?;
        Ok(Self {
            is_https,
            host,
            port,
            path,
        })
    }

    /// Like [`Self::parse`], for a URL that would loop if it led to the Ingress's own host.
    pub(super) fn parse_fixed(text: &str) -> Result<Self, String> {
        let url = Self::parse(text)?;
        url.host.as_ref().ok_or("has a variable for its host")?;
        Ok(url)
    }

    /// As in ingress-nginx, it has no port.
    pub(super) fn host_header(&self) -> Template {
        self.host
            .as_deref()
            .map_or_else(|| "$server_name".into(), Template::literal)
    }
}
