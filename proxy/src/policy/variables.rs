//! Fills in the variables of a template.

use std::net::IpAddr;
use std::time::UNIX_EPOCH;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};
use rota_http::{Fields, RequestHead, port_in, write_address};
use rota_protocol::config::{Part, Template, Variable};

use super::auth::Credentials;

/// What nginx's `set_escape_uri` escapes.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const NOT_IN_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'#');

#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub request: &'a RequestHead,
    pub client: IpAddr,
    pub is_secure: bool,
    pub response: Option<&'a Fields>,
    /// The capture groups of a regex, beginning with the whole match.
    pub groups: &'a [&'a [u8]],
}

impl<'a> Variables<'a> {
    pub fn new(request: &'a RequestHead, client: IpAddr, is_secure: bool) -> Self {
        Self {
            request,
            client,
            is_secure,
            response: None,
            groups: &[],
        }
    }

    /// Returns text that can be the value of a header.
    pub fn expand(&self, template: &Template) -> Vec<u8> {
        let mut text = Vec::new();
        for part in template.parts() {
            match part {
                Part::Text(literal) => text.extend(literal.as_bytes()),
                Part::Variable(name) => self.write(name, &mut text),
            }
        }
        // A user's name is decoded, and so can have any byte.
        text.retain(|byte| !byte.is_ascii_control() || *byte == b'\t');
        text
    }

    /// Returns text that can be the path and query of a request.
    pub fn expand_target(&self, template: &Template) -> Vec<u8> {
        let text = self.expand(template);
        let slash = if text.starts_with(b"/") { "" } else { "/" };
        format!("{slash}{}", percent_encode(&text, NOT_IN_TARGET)).into()
    }

    /// Returns the value of each variable, without the text between them.
    pub fn values(&self, template: &Template) -> Vec<Vec<u8>> {
        let value_of = |part| {
            let Part::Variable(name) = part else {
                return None;
            };
            let mut value = Vec::new();
            self.write(name, &mut value);
            Some(value)
        };
        template.parts().filter_map(value_of).collect()
    }

    fn write(&self, name: &str, out: &mut Vec<u8>) {
        let Some(variable) = Variable::named(name) else {
            return;
        };
        let request = self.request;
        let target = request.original_target();
        let query = || Some(&target[memchr::memchr(b'?', target)? + 1..]);
        let (scheme, port) = if self.is_secure {
            ("https", "443")
        } else {
            ("http", "80")
        };
        match variable {
            Variable::Host => out.extend(host_of(request)),
            Variable::Authority => out.extend(request.authority()),
            Variable::Scheme => out.extend(scheme.as_bytes()),
            Variable::Port => out.extend(port_in(request.authority()).unwrap_or(port.as_bytes())),
            Variable::Method => out.extend(request.method()),
            Variable::Protocol => out.extend(request.version.as_str().as_bytes()),
            Variable::Target => out.extend(target),
            Variable::EscapedTarget => {
                out.extend(percent_encode(target, RESERVED).flat_map(str::bytes))
            }
            Variable::Path => out.extend(request.path()),
            Variable::Query => out.extend(query().unwrap_or_default()),
            Variable::QueryMark => out.extend(query().filter(|it| !it.is_empty()).map(|_| b'?')),
            Variable::Client => write_address(out, self.client),
            Variable::Time => out.extend(
                format!(
                    "{:.3}",
                    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
                )
                .bytes(),
            ),
            Variable::User => out.extend(Credentials::of(request).map_or(Vec::new(), |it| it.user)),
            Variable::Header(name) => write_header(&request.fields, name, out),
            Variable::ResponseHeader(name) => {
                if let Some(fields) = self.response {
                    write_header(fields, name, out);
                }
            }
            Variable::Cookie(name) => out.extend(request.cookie(name).unwrap_or_default()),
            Variable::Parameter(name) => {
                let mut pairs = query().unwrap_or_default().split(|byte| *byte == b'&');
                let value =
                    pairs.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
                out.extend(value.unwrap_or_default());
            }
            Variable::Group(index) => {
                out.extend(self.groups.get(index).copied().unwrap_or_default())
            }
        }
    }
}

/// Returns the request's host in lower case, without a port or a final dot.
pub fn host_of(request: &RequestHead) -> Vec<u8> {
    let authority = request.authority();
    let host = &authority[..authority.len() - port_in(authority).map_or(0, |port| port.len() + 1)];
    host.strip_suffix(b".").unwrap_or(host).to_ascii_lowercase()
}

fn write_header(fields: &Fields, variable: &str, out: &mut Vec<u8>) {
    let name = variable.replace('_', "-");
    let separator = if name.eq_ignore_ascii_case("cookie") {
        "; "
    } else {
        ", "
    };
    // A header that `Connection` lists is hidden from an auth service, so it has no value here.
    let is_about_hop = ["connection", "upgrade"]
        .iter()
        .any(|it| name.eq_ignore_ascii_case(it));
    if is_about_hop
        || fields
            .iter()
            .any(|(it, _)| it.eq_ignore_ascii_case(name.as_bytes()))
    {
        out.extend(Vec::from_iter(fields.values(&name)).join(separator.as_bytes()));
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::policy::subrequest::parse_head;

    pub fn request(head: &str) -> RequestHead {
        parse_head(format!("{head}\r\n\r\n").as_bytes()).unwrap()
    }

    fn expand(head: &str, template: &str) -> String {
        let request = request(head);
        let variables = Variables::new(&request, [192, 0, 2, 7].into(), true);
        String::from_utf8(variables.expand(&template.into())).unwrap()
    }

    #[test]
    fn each_variable_has_the_value_that_nginx_gives_it() {
        let head = "PUT /a%20b?x=1&id=7 HTTP/1.1\r\nHost: Shop.Test:8443\r\nX-A: 1\r\nX-A: 2\r\n\
                    X_B: forged\r\nCookie: a=1; session=s\r\nAuthorization: Basic YW5uOnB3";
        for (template, expected) in [
            (
                "$scheme://$http_host$request_uri",
                "https://Shop.Test:8443/a%20b?x=1&id=7",
            ),
            ("$host:$server_port", "shop.test:8443"),
            (
                "$request_method $uri$is_args$args $server_protocol",
                "PUT /a%20b?x=1&id=7 HTTP/1.1",
            ),
            ("$escaped_request_uri", "%2Fa%2520b%3Fx%3D1%26id%3D7"),
            ("$remote_addr $remote_user", "192.0.2.7 ann"),
            (
                "$http_x_a|$http_x_b|$cookie_session|$arg_id|$arg_i",
                "1, 2||s|7|",
            ),
        ] {
            assert_eq!(expand(head, template), expected);
        }
        let time = expand(head, "$msec");
        assert_eq!(time.split('.').map(str::len).collect::<Vec<_>>(), [10, 3]);
    }

    #[test]
    fn a_header_that_is_not_passed_on_has_no_value() {
        let head = "GET / HTTP/1.1\r\nHost: a\r\nConnection: x-org\r\nX-Org: other";
        assert_eq!(expand(head, "$http_x_org|$http_connection"), "|x-org");
    }

    #[test]
    fn a_clients_text_cannot_end_a_header_or_a_target() {
        // The user is "a\r\nB c d".
        let head = "GET / HTTP/1.1\r\nHost: a\r\nAuthorization: Basic YQ0KQiBjIGQ6cHc=";
        assert_eq!(expand(head, "$remote_user"), "aB c d");
        let request = request(head);
        let variables = Variables::new(&request, [192, 0, 2, 7].into(), true);
        assert_eq!(
            variables.expand_target(&"$remote_user".into()),
            b"/aB%20c%20d"
        );
    }
}
