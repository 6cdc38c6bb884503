//! Parsers for the values of annotations. An error completes a sentence that starts with the value.

use std::net::IpAddr;
use std::num::IntErrorKind;

use rota_protocol::config::{
    Affinity, CacheDuration, Cidr, HeaderMatch, Match, MaxBodySize, PoolProtocol, Replacement,
    Rewrite, Template, check_host, check_value_regex,
};
use rota_protocol::units::{Count, GI, Timeout};

pub type Parsed<T> = Result<T, &'static str>;

/// The only nginx variable that a redirect may have, directly after its host.
pub const REQUEST_URI: &str = "$request_uri";
/// The variables that have the same value for every request of a location.
const LOCATION_VARIABLES: [&str; 6] = [
    "namespace",
    "ingress_name",
    "service_name",
    "service_port",
    "location_path",
    "server_name",
];
const LARGEST_BODY: u64 = 1024 * GI;
const LONGEST_TIMEOUT_SECONDS: u64 = 30 * 24 * 3600;

/// Accepts what Go's `strconv.ParseBool` does.
pub fn boolean(value: &str) -> Parsed<bool> {
    match value {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("is neither true nor false"),
    }
}

pub fn on_or_off(value: &str) -> Parsed<bool> {
    match value {
        "on" | "off" => Ok(value == "on"),
        _ => Err("is neither on nor off"),
    }
}

fn saturating_number(digits: &str) -> Option<u64> {
    digits.parse::<u64>().map_or_else(
        |error| (*error.kind() == IntErrorKind::PosOverflow).then_some(u64::MAX),
        Some,
    )
}

/// Parses an nginx size. 0 means no limit, and becomes the largest size so that it overrides a
/// fleet's default.
pub fn size(value: &str) -> Parsed<MaxBodySize> {
    let value = value.to_ascii_lowercase();
    let with_unit = |(unit, shift)| Some((value.strip_suffix(unit)?, shift));
    let (digits, shift) = [('k', 10), ('m', 20), ('g', 30)]
        .into_iter()
        .find_map(with_unit)
        .unwrap_or((&value, 0));
    match saturating_number(digits).ok_or("is not a size such as 8m")? {
        0 => Ok(MaxBodySize::new(LARGEST_BODY)),
        number => Ok(MaxBodySize::new(
            number.saturating_mul(1 << shift).min(LARGEST_BODY),
        )),
    }
}

pub fn seconds(value: &str) -> Parsed<Timeout> {
    let number =
        saturating_number(value.strip_suffix('s').unwrap_or(value)).filter(|number| *number > 0);
    Ok(Timeout::seconds(
        number
            .ok_or("is not a positive number of seconds")?
            .min(LONGEST_TIMEOUT_SECONDS),
    ))
}

pub fn count(value: &str) -> Parsed<u32> {
    value
        .parse()
        .ok()
        .filter(|count| *count <= 1_000_000)
        .ok_or("is not a whole number of up to 1,000,000")
}

pub fn redirect_status(value: &str) -> Parsed<u32> {
    let status = value
        .parse()
        .ok()
        .filter(|status| matches!(status, 301..=303 | 307 | 308));
    status.ok_or("is not 301, 302, 303, 307 or 308")
}

/// Returns the protocol, and whether the backend speaks TLS.
pub fn protocol(value: &str) -> Parsed<(PoolProtocol, bool)> {
    match value.to_ascii_uppercase().as_str() {
        name @ ("HTTP" | "HTTPS") => Ok((PoolProtocol::default(), name == "HTTPS")),
        name @ ("GRPC" | "GRPCS") => Ok((PoolProtocol::Http2, name == "GRPCS")),
        _ => Err("is not HTTP, HTTPS, GRPC or GRPCS"),
    }
}

/// The words of nginx's `proxy_next_upstream`.
#[derive(Default)]
pub struct RetryConditions {
    pub is_off: bool,
    pub error: bool,
    pub timeout: bool,
    pub non_idempotent: bool,
    pub statuses: Vec<Count<400, 999>>,
}

pub fn retry_conditions(value: &str) -> Parsed<RetryConditions> {
    let mut conditions = RetryConditions::default();
    for word in value.split_whitespace() {
        let status = word
            .strip_prefix("http_")
            .and_then(|status| status.parse().ok());
        match (word, status) {
            ("off", _) => conditions.is_off = true,
            ("error", _) => conditions.error = true,
            ("timeout", _) => conditions.timeout = true,
            ("non_idempotent", _) => conditions.non_idempotent = true,
            ("invalid_header", _) => {}
            (_, Some(status @ (403 | 404 | 429 | 500 | 502..=504))) => {
                conditions.statuses.push(Count::new(status))
            }
            _ => return Err("is not a list such as \"error timeout http_502\", or \"off\""),
        }
    }
    conditions.statuses.sort();
    conditions.statuses.dedup();
    Ok(conditions)
}

pub fn header_name(value: &str) -> Parsed<String> {
    let headers = vec![HeaderMatch {
        name: value.into(),
        value: String::new(),
        regex: false,
    }];
    Match {
        headers,
        ..Match::default()
    }
    .check()
    .map(|()| value.into())
    .map_err(|_| "is not the name of a header")
}

pub fn host(value: &str) -> Parsed<String> {
    let rewrite = Rewrite {
        host: Some(value.to_ascii_lowercase()),
        ..Rewrite::default()
    };
    rewrite
        .check(&Match::default())
        .ok()
        .and(rewrite.host)
        .ok_or("is not a host name, with or without a port")
}

pub fn ranges(value: &str) -> Parsed<Vec<Cidr>> {
    let range = |text: &str| {
        text.parse::<IpAddr>()
            .map(|address| Cidr(address.into()))
            .or_else(|_| text.to_owned().try_into())
    };
    let ranges = value
        .split(',')
        .map(str::trim)
        .filter(|text| !text.is_empty())
        .map(range)
        .collect::<Result<Vec<_>, _>>();
    ranges
        .ok()
        .filter(|ranges| !ranges.is_empty())
        .ok_or("is not a list of addresses and CIDR ranges")
}

pub fn plain_text(value: &str) -> Parsed<String> {
    if value.contains(|character: char| character.is_ascii_control()) {
        return Err("has a control character");
    }
    Ok(value.to_owned())
}

pub fn absolute_path(value: &str) -> Parsed<String> {
    if !value.starts_with('/') || value.contains(' ') {
        return Err("is not a path such as /app");
    }
    plain_text(value)
}

/// Parses a `rewrite-target`, and normalizes `${1}` to `$1`.
pub fn target(value: &str) -> Parsed<String> {
    let target = (1..10).fold(value.to_owned(), |target, group| {
        target.replace(&format!("${{{group}}}"), &format!("${group}"))
    });
    let is_group = |variable: &str| variable.starts_with(|first| matches!(first, '1'..='9'));
    if !target.split('$').skip(1).all(is_group) {
        return Err("has one of nginx's variables, and Rota knows only $1 to $9");
    }
    Ok(target)
}

pub fn is_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

/// Parses the URL of a redirect.
pub fn location(value: &str) -> Parsed<String> {
    let is_origin =
        |text: &&str| is_url(text) && text.trim_end_matches('/').matches('/').count() == 2;
    match value
        .strip_suffix(REQUEST_URI)
        .filter(is_origin)
        .unwrap_or(value)
    {
        url if url.contains('$') => Err(
            "has one of nginx's variables, and Rota knows only $request_uri, straight after \
             the host",
        ),
        url if !is_url(url) && !url.starts_with('/') => {
            Err("does not start with http://, https:// or /")
        }
        _ => Ok(value.to_owned()),
    }
}

/// Returns a parser for one of `words`, in any case.
pub fn one_of<const N: usize>(
    words: [&'static str; N],
) -> impl Fn(&str) -> Result<&'static str, String> {
    move |value| {
        let found = words
            .into_iter()
            .find(|word| word.eq_ignore_ascii_case(value));
        found.ok_or_else(|| format!("is not {}", words.join(" or ")))
    }
}

/// Splits a list with commas.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

pub fn header_names(value: &str) -> Parsed<Vec<String>> {
    let names: Parsed<_> = items(value).map(header_name).collect();
    names.map_err(|_| "is not a list of names with commas between them")
}

pub fn host_names(value: &str) -> Parsed<Vec<String>> {
    let names = Vec::from_iter(
        items(value)
            .flat_map(str::split_whitespace)
            .map(str::to_ascii_lowercase),
    );
    let are_valid = names.len() <= 255 && names.iter().all(|name| check_host(name).is_ok());
    are_valid
        .then_some(names)
        .ok_or("is not a list of up to 255 host names")
}

pub fn server_name(value: &str) -> Parsed<String> {
    let is_valid = rustls::pki_types::ServerName::try_from(value).is_ok();
    is_valid
        .then(|| value.to_owned())
        .ok_or("is not a DNS name")
}

fn is_object_name(name: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    name.len() <= 253
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(is_allowed)
}

/// Parses `NAME` or `NAMESPACE/NAME`. As in ingress-nginx, the object must be in `namespace`.
pub fn object_name(value: &str, namespace: &str) -> Parsed<String> {
    match value.split_once('/').unwrap_or((namespace, value)) {
        (_, name) if !is_object_name(name) => Err("is not the name of an object"),
        (named, _) if named != namespace => {
            Err("is in another namespace: copy it to the Ingress's")
        }
        (_, name) => Ok(name.to_owned()),
    }
}

pub fn service_name(value: &str) -> Parsed<String> {
    is_object_name(value)
        .then(|| value.to_owned())
        .ok_or("is not the name of a Service")
}

pub fn cookie_attribute(value: &str) -> Parsed<String> {
    Affinity::is_attribute(value)
        .then(|| value.to_owned())
        .ok_or("has a ; or a control character")
}

/// Parses a number of seconds that a browser is told.
pub fn age(value: &str) -> Parsed<Count<0, 2_000_000_000>> {
    let seconds = saturating_number(value).ok_or("is not a number of seconds")?;
    Ok(Count::new(seconds.min(2_000_000_000) as u32))
}

pub fn error_statuses(value: &str) -> Parsed<Vec<Count<400, 599>>> {
    let statuses: Result<Vec<_>, _> = items(value).map(serde_json::from_str).collect();
    statuses
        .ok()
        .filter(|it| !it.is_empty())
        .ok_or("is not a list of statuses from 400 to 599")
}

/// Parses text with variables, which may be those of a location.
pub fn template(value: &str) -> Result<Template, String> {
    let template = Template::from(value);
    let for_a_location =
        template.substitute(|name| LOCATION_VARIABLES.contains(&name).then_some(""));
    request_template(&for_a_location.0).map(|_| template)
}

/// Parses text with only the variables of a request.
pub fn request_template(value: &str) -> Result<Template, String> {
    let template = Template::from(value);
    template
        .check("")
        .map_err(|error| format!("cannot be used: {}", error.reason))?;
    Ok(template)
}

/// Turns a regex that may match anywhere into one for the whole text.
pub fn search_regex(value: &str) -> Result<String, String> {
    let whole = format!(".*?(?:{value}).*");
    check_value_regex(value)
        .and(check_value_regex(&whole))
        .map_err(|why| format!("cannot be used: {why}"))?;
    Ok(whole)
}

/// Parses the arguments of `proxy_redirect` and its like.
pub fn replacement(from: &str, to: &str) -> Result<Replacement, String> {
    let pattern = from
        .strip_prefix("~*")
        .map(|rest| format!("(?i:{rest})"))
        .or(from.strip_prefix('~').map(str::to_owned));
    let replacement = Replacement {
        regex: pattern.is_some(),
        from: Template(
            pattern
                .as_deref()
                .map(search_regex)
                .transpose()?
                .unwrap_or_else(|| from.into()),
        ),
        to: to.into(),
    };
    replacement
        .check()
        .map_err(|error| format!("cannot be used: {}", error.reason))?;
    Ok(replacement)
}

/// Parses `off`, or two words of which the second may be in quotes.
pub fn cookie_replacement(value: &str) -> Result<Option<Replacement>, String> {
    match value.split_once(char::is_whitespace) {
        Some((from, to)) => replacement(from, to.trim().trim_matches(['"', '\''])).map(Some),
        None if value == "off" => Ok(None),
        None => Err("is neither off nor two words".into()),
    }
}

/// Parses a list such as `200 202 10m, 401 5m`.
pub fn cache_durations(value: &str) -> Parsed<Vec<CacheDuration>> {
    let parse = |item: &str| {
        let mut words = Vec::from_iter(item.split_whitespace());
        let duration = nginx_time(words.pop()?)?;
        let statuses = match words[..] {
            [] => vec![Count::new(200)],
            ["any"] => Vec::new(),
            _ => words
                .iter()
                .map(|word| serde_json::from_str(word).ok())
                .collect::<Option<_>>()?,
        };
        Some(CacheDuration { statuses, duration })
    };
    let durations: Option<Vec<_>> = items(value).map(parse).collect();
    durations
        .filter(|it| !it.is_empty())
        .ok_or("is not a list such as \"200 202 10m, 401 5m\"")
}

fn nginx_time(word: &str) -> Option<Timeout> {
    let in_days = |(unit, days): (char, u64)| {
        Some(saturating_number(word.strip_suffix(unit)?)?.saturating_mul(days * 86_400))
    };
    match [('d', 1), ('w', 7)].into_iter().find_map(in_days) {
        Some(total) => seconds(&total.to_string()).ok(),
        None => word.parse().ok().or(seconds(word).ok()),
    }
}
