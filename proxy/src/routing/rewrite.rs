//! Rewrites a request's path, for the backend or for a redirect.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use rota_http::RequestHead;
use rota_protocol::config::{Match, PathRegex};

use super::matcher::path_prefix;
use super::{RouteError, path};

/// The characters that no URI may contain (RFC 3986 §2).
const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
/// Adds the characters that are plain data in a path, but have a meaning in a query.
const ESCAPED_IN_QUERY: &AsciiSet = &ESCAPED_IN_PATH.add(b'&').add(b'+').add(b';').add(b'=');

/// The `path` or `pathPrefix` of a rule's rewrite or redirect.
#[derive(Clone)]
pub struct PathRewrite {
    replacement: Replacement,
    merges_slashes: bool,
    keeps_query: bool,
}

#[derive(Clone)]
enum Replacement {
    /// Replaces the whole path. `template` may use the capture groups of `regex` as `$0` to `$9`,
    /// and may include a query.
    FullPath {
        template: String,
        regex: Option<PathRegex>,
    },
    /// Replaces the first `segments` segments of the path with `prefix`.
    Prefix { prefix: String, segments: usize },
}

impl PathRewrite {
    /// Returns `None` if there is neither a `full_path` nor a `prefix`. As in nginx, a `full_path`
    /// that ends in `?` drops the request's query.
    pub fn new(full_path: Option<&str>, prefix: Option<&str>, r#match: &Match) -> Option<Self> {
        let encode = |text: &str| percent_encode(text.as_bytes(), ESCAPED_IN_PATH).to_string();
        let replacement = match full_path {
            Some(template) => Replacement::FullPath {
                template: encode(template.strip_suffix('?').unwrap_or(template)),
                regex: r#match.compiled_regex(),
            },
            None => Replacement::Prefix {
                prefix: encode(prefix?.trim_end_matches('/')),
                segments: path_prefix(r#match).matches('/').count(),
            },
        };
        Some(Self {
            replacement,
            merges_slashes: r#match.merge_slashes,
            keeps_query: !full_path.is_some_and(|template| template.ends_with('?')),
        })
    }

    /// Returns the new path and query. Fails if the new path has a dot segment, with which a client
    /// could escape from the directory that the rule rewrites to.
    pub fn target_for(&self, request: &RequestHead) -> Result<Vec<u8>, RouteError> {
        let mut target = self.replacement.apply(&self.source_path(request)?);
        if !target.starts_with(b"/") {
            target.insert(0, b'/');
        }
        let query_start = memchr(b'?', &target);
        if path::has_dot_segment(&target[..query_start.unwrap_or(target.len())]) {
            return Err(RouteError::AmbiguousPath);
        }
        if self.keeps_query
            && let Some(query) = request.query()
            && !query.is_empty()
        {
            target.push(if query_start.is_some() { b'&' } else { b'?' });
            target.extend_from_slice(query);
        }
        Ok(target)
    }

    /// Returns the path to rewrite, with its slashes merged if the rule has `mergeSlashes`.
    fn source_path<'a>(&self, request: &'a RequestHead) -> Result<Cow<'a, [u8]>, RouteError> {
        let path = request.path();
        if !self.merges_slashes || path::is_plain(path) {
            return Ok(path.into());
        }
        // nginx resolves dot segments before it rewrites. So a backend that was written for nginx
        // has never seen one, not even copied into a query.
        if path::has_dot_segment(path) {
            return Err(RouteError::AmbiguousPath);
        }
        Ok(path::merge_slashes(path).into())
    }
}

impl Replacement {
    fn apply(&self, path: &[u8]) -> Vec<u8> {
        match self {
            Self::FullPath { template, regex } => match regex {
                Some(regex) => expand(template, regex, path),
                None => template.as_bytes().to_vec(),
            },
            Self::Prefix { prefix, segments } => match memchr_iter(b'/', path).nth(*segments) {
                Some(slash) => [prefix.as_bytes(), &path[slash..]].concat(),
                None => prefix.as_bytes().to_vec(),
            },
        }
    }
}

/// Replaces `$0` to `$9` in `template` with the capture groups of `regex`.
///
/// The regex runs on the decoded path, but each group is copied in the client's own encoding.
/// Decoding `%3B` or `%7C` would change what the path means, or make it invalid (RFC 3986 §2.2).
fn expand(template: &str, regex: &PathRegex, raw_path: &[u8]) -> Vec<u8> {
    let decoded = path::decode(raw_path);
    let captures = regex.captures(&decoded);
    let mut parts = template.split('$');
    let mut target = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let [digit @ b'0'..=b'9', ..] = part.as_bytes() else {
            target.extend(["$", part]);
            continue;
        };
        if let Some(group) = captures.get(usize::from(digit - b'0')).cloned().flatten() {
            let start = path::encoded_offset(raw_path, group.start);
            let end = path::encoded_offset(raw_path, group.end);
            push_group(&mut target, &raw_path[start..end]);
        }
        target.push_str(&part[1..]);
    }
    target.into_bytes()
}

/// Appends a capture group, escaped for the part of the target that it lands in.
///
/// A `%` that starts no escape is escaped too, so that it cannot form one with the text after the
/// group.
fn push_group(target: &mut String, group: &[u8]) {
    let escaped = if target.contains('?') {
        ESCAPED_IN_QUERY
    } else {
        ESCAPED_IN_PATH
    };
    let mut start = 0;
    for percent in memchr_iter(b'%', group) {
        if path::leading_escape(&group[percent..]).is_none() {
            target.extend(percent_encode(&group[start..percent], escaped));
            target.push_str("%25");
            start = percent + 1;
        }
    }
    target.extend(percent_encode(&group[start..], escaped));
}
