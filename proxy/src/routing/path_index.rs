//! The rules of one host, indexed by path.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use rota_protocol::config::Match;
use smallvec::SmallVec;

use super::matcher::{Matcher, path_prefix};
use super::path;
use super::prefilter::Prefilter;

/// Fewer regexes than this are tried one by one.
const MIN_TO_PREFILTER: usize = 8;

/// A rule of the caller's type `R`, with its match. All hosts and listeners of its route share it.
pub struct Entry<R> {
    pub matcher: Matcher,
    pub rule: R,
    path: PathKey,
}

impl<R> Entry<R> {
    pub fn new(r#match: &Match, is_single_label: bool, rule: R) -> Self {
        Self {
            matcher: Matcher::new(r#match, is_single_label),
            rule,
            path: PathKey::new(r#match),
        }
    }
}

/// The rules with the same path, in order of precedence.
type RuleList<R> = SmallVec<[Arc<Entry<R>>; 2]>;

/// Where a rule goes in a [`PathIndex`]. Paths are percent-decoded, and are in an `Arc` so that all
/// hosts of a route share them.
enum PathKey {
    Exact(Arc<[u8]>),
    Regex,
    /// Without a trailing slash, so the prefix `/` is empty.
    Prefix(Arc<[u8]>),
}

impl PathKey {
    fn new(r#match: &Match) -> Self {
        let decode = |path: &str| path::decode(path.as_bytes()).into();
        if let Some(path) = &r#match.path {
            Self::Exact(decode(path))
        } else if r#match.path_regex.is_some() {
            Self::Regex
        } else {
            Self::Prefix(decode(path_prefix(r#match)))
        }
    }
}

/// Most hosts have a single rule for all paths. That rule is stored inline, so finding it follows
/// no pointer.
#[derive(Clone)]
pub struct PathIndex<R> {
    /// The rules for the prefix `/`.
    root: RuleList<R>,
    specific: Option<Arc<SpecificPaths<R>>>,
}

/// The rules for everything but the prefix `/`.
#[derive(Clone)]
struct SpecificPaths<R> {
    exact: HashMap<Arc<[u8]>, RuleList<R>>,
    regexes: RuleList<R>,
    /// For `regexes`. It is built at the first request, so that a change of config need not wait for it.
    prefilter: OnceLock<Option<Arc<Prefilter>>>,
    prefixes: HashMap<Arc<[u8]>, RuleList<R>>,
    longest_prefix: usize,
}

impl<R> Default for PathIndex<R> {
    fn default() -> Self {
        Self {
            root: RuleList::new(),
            specific: None,
        }
    }
}

impl<R> Default for SpecificPaths<R> {
    fn default() -> Self {
        Self {
            exact: HashMap::default(),
            regexes: RuleList::new(),
            prefilter: OnceLock::new(),
            prefixes: HashMap::default(),
            longest_prefix: 0,
        }
    }
}

impl<R: Clone> PathIndex<R> {
    /// Adds a rule behind those with the same precedence.
    pub fn insert(&mut self, entry: &Arc<Entry<R>>) {
        let list = self.rules_mut(&entry.path);
        let sort_key = entry.matcher.sort_key();
        let position = list.partition_point(|other| other.matcher.sort_key() <= sort_key);
        list.insert(position, entry.clone());
    }

    fn rules_mut(&mut self, key: &PathKey) -> &mut RuleList<R> {
        if matches!(key, PathKey::Prefix(prefix) if prefix.is_empty()) {
            return &mut self.root;
        }
        let specific = Arc::make_mut(self.specific.get_or_insert_default());
        match key {
            PathKey::Exact(path) => specific.exact.entry(path.clone()).or_default(),
            PathKey::Regex => {
                specific.prefilter.take();
                &mut specific.regexes
            }
            PathKey::Prefix(prefix) => {
                specific.longest_prefix = specific.longest_prefix.max(prefix.len());
                specific.prefixes.entry(prefix.clone()).or_default()
            }
        }
    }
}

impl<R> PathIndex<R> {
    /// Returns the best rule for `path` among those that `matches` accepts.
    ///
    /// An exact path goes first, then a regex, then the longest prefix. But a prefix that is longer
    /// than the `priority` of the regex goes before that regex.
    pub fn find<'a>(
        &'a self,
        path: &[u8],
        matches: impl Fn(&Matcher) -> bool,
    ) -> Option<&'a Entry<R>> {
        let first_match = |rules: &'a RuleList<R>| {
            rules
                .iter()
                .map(Arc::as_ref)
                .find(|entry| matches(&entry.matcher))
        };
        let Some(specific) = &self.specific else {
            return first_match(&self.root);
        };
        if let Some(rule) = specific.exact.get(path).and_then(first_match) {
            return Some(rule);
        }
        let regex_rule = match specific.prefilter() {
            Some(prefilter) => prefilter
                .candidates(path)
                .map(|position| &*specific.regexes[position])
                .find(|entry| matches(&entry.matcher)),
            None => first_match(&specific.regexes),
        };
        let shortest = regex_rule.map_or(0, |entry| entry.matcher.priority.max(0) as usize) + 1;
        let longest = path.len().min(specific.longest_prefix);
        for end in (shortest..=longest).rev() {
            let ends_segment = path.get(end).is_none_or(|&next| next == b'/');
            if ends_segment
                && let Some(rule) = specific.prefixes.get(&path[..end]).and_then(first_match)
            {
                return Some(rule);
            }
        }
        regex_rule.or_else(|| first_match(&self.root))
    }
}

impl<R> SpecificPaths<R> {
    fn prefilter(&self) -> Option<&Prefilter> {
        if self.regexes.len() < MIN_TO_PREFILTER {
            return None;
        }
        let patterns = self.regexes.iter().map(|entry| entry.matcher.pattern());
        let prefilter = self
            .prefilter
            .get_or_init(|| Prefilter::new(patterns).map(Arc::new));
        prefilter.as_deref()
    }
}
