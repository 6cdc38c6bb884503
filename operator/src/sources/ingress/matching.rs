//! Gives each location of a host a match, so that Rota picks the location that nginx would.

use std::collections::BTreeMap;

use rota_protocol::config::{Match, PathRegex, is_small_regex};

use super::host::{Host, Location};

pub struct Matched<'a> {
    pub location: Location<'a>,
    pub r#match: Match,
    /// The regex that shadows this restricted path under ingress-nginx. In Rota the path wins.
    pub overtakes: Option<&'a str>,
}

/// As in nginx, repeated slashes count as one.
fn any_path() -> Match {
    Match {
        merge_slashes: true,
        ..Match::default()
    }
}

pub fn exact(path: &str) -> Match {
    Match {
        path: Some(path.to_owned()),
        ..any_path()
    }
}

pub fn matches<'a>(host: &Host<'a>) -> Vec<Matched<'a>> {
    let matched = host.locations.iter().map(|&location| Matched {
        location,
        r#match: match_of(location, host.has_regexes),
        overtakes: None,
    });
    let mut matched: Vec<_> = matched.collect();
    if host.has_regexes {
        let regexes = matched.partition_point(|entry| entry.r#match.path_regex.is_some());
        unshadow_restricted(&mut matched[..regexes]);
        break_ties(&mut matched[..regexes]);
    }
    matched
}

fn match_of(location: Location, has_regexes: bool) -> Match {
    let path = location.path;
    if location.is_fallback {
        Match {
            priority: Some(-1),
            ..any_path()
        }
    } else if has_regexes && !path.is_root() {
        let suffix = if location.adds_slash { "/" } else { "" };
        Match {
            path_regex: Some(path.regex(suffix)),
            priority: Some(path.text.len() as i32),
            ..any_path()
        }
    } else if path.is_exact {
        exact(&path.encoded())
    } else {
        Match {
            path_prefix: Some(path.encoded()),
            ..any_path()
        }
    }
}

/// Moves each restricted path before any unrestricted regex that would take all of its requests, as
/// `/(.*)` takes those of `/api`. ingress-nginx lets the regex win, and so never applies the
/// restriction. No limit on regexes applies here yet, so a large one is assumed to take them.
fn unshadow_restricted(matched: &mut [Matched]) {
    let mut regexes = BTreeMap::new();
    for index in 0..matched.len() {
        let path = matched[index].location.path;
        if !matched[index].location.is_restricted() || !path.is_literal() {
            continue;
        }
        let samples = [path.text.clone(), format!("{}/\0", path.text)];
        let mut takes_samples = |r#match: &Match| {
            let pattern = r#match.path_regex.clone().unwrap_or_default();
            let regex = regexes.entry(pattern).or_insert_with_key(|pattern| {
                is_small_regex(pattern).then(|| r#match.compiled_regex())?
            });
            let takes = |regex: &PathRegex| samples.iter().all(|it| regex.is_match(it.as_bytes()));
            regex.as_ref().is_none_or(takes)
        };
        let shadows_path = |other: &Matched| {
            let start = other.location.path.literal_prefix();
            !other.location.is_restricted()
                && !other.location.path.is_literal()
                && start.len() <= path.text.len()
                && overlap(start, &path.text)
                && takes_samples(&other.r#match)
        };
        if let Some(first) = matched[..index].iter().position(shadows_path) {
            matched[index].overtakes = Some(&matched[first].location.path.text);
            matched[index].r#match.priority = matched[first].r#match.priority;
            matched[first..=index].rotate_right(1);
        }
    }
}

/// Lowers a priority where two paths of the same length could match the same request, since the
/// proxy would otherwise pick the older route. Any other priority stays the path's length, which
/// also ranks the path against the prefixes of ProxyRoutes.
fn break_ties(matched: &mut [Matched]) {
    let mut priority = i32::MAX;
    let mut peers: Vec<&str> = Vec::new();
    for Matched {
        location, r#match, ..
    } in matched
    {
        let start = location.path.literal_prefix();
        let length = r#match.priority.unwrap_or_default();
        if length < priority || peers.iter().any(|peer| overlap(peer, start)) {
            priority = length.min(priority - 1);
            peers.clear();
        }
        peers.push(start);
        r#match.priority = Some(priority);
    }
}

/// Whether one string starts with the other, ignoring case.
fn overlap(left: &str, right: &str) -> bool {
    left.bytes()
        .zip(right.bytes())
        .all(|(left, right)| left.eq_ignore_ascii_case(&right))
}
