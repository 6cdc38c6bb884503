//! Text with variables that stand for parts of a request. They have nginx's names.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::decode::FieldError;

/// `$name` and `${name}` are variables, and `$$` is a dollar sign.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template(pub String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part<'a> {
    Text(&'a str),
    /// The name of a variable, which may be unknown.
    Variable(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variable<'a> {
    /// In lower case, and without a port.
    Host,
    Authority,
    Scheme,
    Port,
    Method,
    Protocol,
    /// The path and query, as the client sent them.
    Target,
    EscapedTarget,
    Path,
    Query,
    /// A `?` if there is a query.
    QueryMark,
    Client,
    /// The current time, in seconds since 1970.
    Time,
    User,
    /// The name has `_` for each `-`, here and in `ResponseHeader`.
    Header(&'a str),
    ResponseHeader(&'a str),
    Cookie(&'a str),
    Parameter(&'a str),
    /// A capture group of a regex.
    Group(usize),
}

impl<'a> Variable<'a> {
    pub fn named(name: &'a str) -> Option<Self> {
        Some(match name {
            "host" => Self::Host,
            "http_host" | "best_http_host" => Self::Authority,
            "scheme" | "pass_access_scheme" => Self::Scheme,
            "server_port" | "pass_port" => Self::Port,
            "request_method" => Self::Method,
            "server_protocol" => Self::Protocol,
            "request_uri" => Self::Target,
            "escaped_request_uri" => Self::EscapedTarget,
            "uri" => Self::Path,
            "args" | "query_string" => Self::Query,
            "is_args" => Self::QueryMark,
            "remote_addr" | "binary_remote_addr" => Self::Client,
            "msec" => Self::Time,
            "remote_user" => Self::User,
            "req_id" | "request_id" => Self::Header("x_request_id"),
            "proxy_add_x_forwarded_for" => Self::Header("x_forwarded_for"),
            "ssl_client_verify" => Self::Header("ssl_client_verify"),
            "ssl_client_s_dn" => Self::Header("ssl_client_subject_dn"),
            "ssl_client_i_dn" => Self::Header("ssl_client_issuer_dn"),
            "ssl_client_escaped_cert" => Self::Header("ssl_client_cert"),
            _ => {
                let after = |prefix| name.strip_prefix(prefix).filter(|rest| !rest.is_empty());
                return after("http_")
                    .map(Self::Header)
                    .or(after("upstream_http_").map(Self::ResponseHeader))
                    .or(after("cookie_").map(Self::Cookie))
                    .or(after("arg_").map(Self::Parameter))
                    .or(name.parse().ok().map(Self::Group));
            }
        })
    }
}

impl Template {
    /// Makes a template that stands for exactly `text`.
    pub fn literal(text: &str) -> Self {
        Self(text.replace('$', "$$"))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let mut rest = self.0.as_str();
        std::iter::from_fn(move || {
            let part;
            (part, rest) = split_first_part(rest)?;
            Some(part)
        })
    }

    /// Replaces each variable for which `value_of` has a value with that text.
    pub fn substitute<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> Self {
        let write = |part| match part {
            Part::Text(text) => Self::literal(text).0,
            Part::Variable(name) => match value_of(name) {
                Some(value) => Self::literal(value).0,
                None => format!("${{{name}}}"),
            },
        };
        let has_value = |part| matches!(part, Part::Variable(name) if value_of(name).is_some());
        if self.parts().any(has_value) {
            Self(self.parts().map(write).collect())
        } else {
            self.clone()
        }
    }

    /// Checks a template that has no regex to take groups from.
    pub fn check(&self, field: &str) -> Result<(), FieldError> {
        self.check_with_groups(field, 0)
    }

    pub(super) fn check_with_groups(&self, field: &str, groups: usize) -> Result<(), FieldError> {
        if self.0.contains(|c: char| c.is_ascii_control() && c != '\t') {
            let reason = "must not contain a line break or another control character";
            return Err(FieldError::new(field, reason));
        }
        for part in self.parts() {
            let Part::Variable(name) = part else { continue };
            let reason = match Variable::named(name) {
                None => format!("Rota has no variable ${name}: for a dollar sign, write $$"),
                Some(Variable::Group(group)) if group > groups || groups == 0 => {
                    format!("there is no regex with a group ${name}")
                }
                Some(_) => continue,
            };
            return Err(FieldError::new(field, reason));
        }
        Ok(())
    }
}

impl From<&str> for Template {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

fn split_first_part(text: &str) -> Option<(Part<'_>, &str)> {
    let Some(after) = text.strip_prefix('$') else {
        let (start, rest) = text.split_at(text.find('$').unwrap_or(text.len()));
        return (!start.is_empty()).then_some((Part::Text(start), rest));
    };
    if let Some((name, rest)) = after.strip_prefix('{').and_then(|it| it.split_once('}')) {
        return Some((Part::Variable(name), rest));
    }
    let length = match after.as_bytes() {
        [b'$', ..] => return Some((Part::Text("$"), &after[1..])),
        [b'0'..=b'9', ..] => 1,
        _ => after
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(after.len()),
    };
    Some(match after.split_at(length) {
        ("", rest) => (Part::Text("$"), rest),
        (name, rest) => (Part::Variable(name), rest),
    })
}

impl JsonSchema for Template {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 65_536,
            "pattern": r"^[^\x00-\x08\x0a-\x1f\x7f]*$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Part::{Text, Variable};
    use super::*;

    #[test]
    fn a_variable_ends_at_a_brace_at_a_digit_or_where_its_name_does() {
        let template = Template::from("a$host/${uri}b$12$$x$ é$");
        let expected = [
            Text("a"),
            Variable("host"),
            Text("/"),
            Variable("uri"),
            Text("b"),
            Variable("1"),
            Text("2"),
            Text("$"),
            Text("x"),
            Text("$"),
            Text(" é"),
            Text("$"),
        ];
        assert_eq!(Vec::from_iter(template.parts()), expected);
    }

    #[test]
    fn a_substituted_value_stays_text() {
        let template =
            Template::from("$a$host$a").substitute(|name| (name == "a").then_some("$uri"));
        assert_eq!(template.0, "$$uri${host}$$uri");
        assert_eq!(template.check(""), Ok(()));
    }

    #[test]
    fn an_unknown_variable_is_named() {
        let error = Template::from("$geoip_country").check("value").unwrap_err();
        assert!(
            error.reason.contains("no variable $geoip_country"),
            "{error}"
        );
    }
}
