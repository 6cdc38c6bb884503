//! Compiles each `pathRegex` once in a process, however many rules, listeners and configs have it.
//!
//! A pattern is remembered for as long as a [`CheckedRegex`] or a [`PathRegex`] of it exists. So
//! whoever keeps the regexes of one config while it reads the next compiles only the new ones.

mod cache;
mod look_around;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::NFA;
use regex_automata::util::syntax;
use regex_syntax::hir::Hir;
use tracing::debug;

use self::cache::CachedRegex;
use self::look_around::LookAround;

/// The most memory that the automaton of one `pathRegex` may take.
const MAX_AUTOMATON_SIZE: usize = 1 << 20;
/// An automaton of up to this size takes about a millisecond to compile.
const SMALL_AUTOMATON_SIZE: usize = 128 << 10;
/// The most memory that a compiled regex for a header takes.
pub const VALUE_REGEX_SIZE: usize = 32 << 10;

/// Where each capture group is in the text, beginning with the whole match.
pub type Groups = Vec<Option<Range<usize>>>;

static KNOWN: Mutex<BTreeMap<Arc<str>, Weak<Pattern>>> = Mutex::new(BTreeMap::new());

/// A pattern that is known to compile. It does not keep the compiled form in memory.
#[derive(Clone)]
pub struct CheckedRegex(Arc<Pattern>);

/// A compiled `pathRegex`, anchored at both ends. It works on bytes, so that `.` also matches
/// invalid UTF-8 and line breaks, and a path cannot use those to avoid a rule.
#[derive(Clone)]
pub struct PathRegex {
    checked: CheckedRegex,
    regex: Arc<Engine>,
}

enum Engine {
    Automaton(CachedRegex),
    Backtracking(LookAround),
}

struct Pattern {
    text: Arc<str>,
    groups: usize,
    size: usize,
    compiled: Mutex<Weak<Engine>>,
}

/// Returns the bytes of memory that `pattern` takes in each worker once it is compiled, or why it
/// does not compile. The caches that matching fills have a limit of their own.
pub fn compiled_regex_size(pattern: &str) -> Result<usize, String> {
    Ok(CheckedRegex::new(pattern)?.0.size)
}

/// Tells whether `pattern` is quick to compile. Finding that out is quick for any pattern.
pub fn is_small_regex(pattern: &str) -> bool {
    fits(pattern, SMALL_AUTOMATON_SIZE)
}

/// Checks a regex for a header, and returns the number of its capture groups.
pub fn check_value_regex(pattern: &str) -> Result<usize, String> {
    let groups = parse(pattern)?.properties().explicit_captures_len();
    // A compiled regex has an automaton for each direction.
    if !fits(pattern, VALUE_REGEX_SIZE / 2) {
        return Err(unusable(pattern, "it is too large once compiled".into()));
    }
    Ok(groups)
}

fn fits(pattern: &str, size: usize) -> bool {
    let limits = NFA::config().utf8(false).nfa_size_limit(Some(size));
    parse(pattern).is_ok_and(|hir| {
        NFA::compiler()
            .configure(limits)
            .build_from_hir(&hir)
            .is_ok()
    })
}

/// Returns the number of capture groups in `pattern`, or what is wrong with its syntax. This is
/// quick, since it does not compile the pattern, which may still turn out too large.
pub fn regex_groups(pattern: &str) -> Result<usize, String> {
    match CheckedRegex::find(pattern) {
        Some(checked) => Ok(checked.groups()),
        None if needs_backtracking(pattern) => Ok(CheckedRegex::new(pattern)?.groups()),
        None => Ok(parse(pattern)?.properties().explicit_captures_len()),
    }
}

impl CheckedRegex {
    pub fn new(pattern: &str) -> Result<Self, String> {
        match Self::find(pattern) {
            Some(checked) => Ok(checked),
            None => Ok(PathRegex::new(pattern)?.checked),
        }
    }

    /// Returns the number of capture groups, not counting the whole match.
    pub fn groups(&self) -> usize {
        self.0.groups
    }

    fn find(pattern: &str) -> Option<Self> {
        lock(&KNOWN).get(pattern)?.upgrade().map(Self)
    }

    fn remember(pattern: &str, engine: &Engine) -> Self {
        let (groups, size) = match engine {
            Engine::Automaton(it) => (it.regex.captures_len() - 1, it.regex.memory_usage()),
            Engine::Backtracking(it) => (it.groups(), it.size),
        };
        let pattern = Arc::new(Pattern {
            text: pattern.into(),
            groups,
            size,
            compiled: Mutex::default(),
        });
        lock(&KNOWN).insert(pattern.text.clone(), Arc::downgrade(&pattern));
        Self(pattern)
    }
}

impl PathRegex {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let known = CheckedRegex::find(pattern);
        let compiled = known
            .as_ref()
            .and_then(|known| lock(&known.0.compiled).upgrade());
        let regex = match compiled {
            Some(regex) => regex,
            None if needs_backtracking(pattern) => {
                let regex = LookAround::new(pattern).map_err(|why| unusable(pattern, why))?;
                Arc::new(Engine::Backtracking(regex))
            }
            None => Arc::new(Engine::Automaton(CachedRegex::new(compile(pattern)?))),
        };
        let checked = known.unwrap_or_else(|| CheckedRegex::remember(pattern, &regex));
        *lock(&checked.0.compiled) = Arc::downgrade(&regex);
        Ok(Self { checked, regex })
    }

    /// Returns the pattern as the config has it, without the anchors.
    pub fn pattern(&self) -> &str {
        &self.checked.0.text
    }

    /// Returns `None` if the regex has look-around, and matching `path` would cost too much.
    #[inline]
    pub fn try_match(&self, path: &[u8]) -> Option<bool> {
        match &*self.regex {
            Engine::Automaton(regex) => {
                let input = Input::new(path).earliest(true);
                Some(regex.search(|regex, cache| regex.search_half_with(cache, &input).is_some()))
            }
            Engine::Backtracking(regex) => regex.try_match(path),
        }
    }

    /// For a regex without look-around, which always has a result.
    pub fn is_match(&self, text: &[u8]) -> bool {
        self.try_match(text) == Some(true)
    }

    /// Returns no group unless `path` matches.
    #[inline]
    pub fn captures(&self, path: &[u8]) -> Groups {
        match &*self.regex {
            Engine::Automaton(regex) => regex.search(|regex, cache| {
                let mut captures = regex.create_captures();
                regex.search_captures_with(cache, &Input::new(path), &mut captures);
                captures.iter().map(|group| Some(group?.range())).collect()
            }),
            Engine::Backtracking(regex) => regex.captures(path).unwrap_or_default(),
        }
    }
}

pub(super) fn needs_backtracking(pattern: &str) -> bool {
    look_around::is_in(pattern) && parse(pattern).is_err()
}

impl Drop for Pattern {
    fn drop(&mut self) {
        let mut known = lock(&KNOWN);
        // Another thread may have compiled the same text since.
        let is_unused = |pattern: &Weak<Self>| pattern.strong_count() == 0;
        if known.get(&self.text).is_some_and(is_unused) {
            known.remove(&self.text);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the pattern with its anchors.
fn parse(pattern: &str) -> Result<Hir, String> {
    let dialect = syntax::Config::new()
        .unicode(false)
        .utf8(false)
        .dot_matches_new_line(true);
    let parse = |text: &str| {
        syntax::parse_with(text, &dialect).map_err(|error| unusable(pattern, error.to_string()))
    };
    // Parse the pattern alone first: an unbalanced parenthesis in it could escape the anchors.
    parse(pattern)?;
    parse(&format!("^(?:{pattern})$"))
}

fn unusable(pattern: &str, error: String) -> String {
    let cause = error.lines().last().unwrap_or_default();
    let cause = cause.trim_start_matches("error: ");
    format!("{pattern:?} is not a usable regular expression: {cause}")
}

fn compile(pattern: &str) -> Result<Regex, String> {
    debug!(pattern, "compiling a pathRegex");
    let anchored = parse(pattern)?;
    let limits = Regex::config()
        .utf8_empty(false)
        .nfa_size_limit(Some(MAX_AUTOMATON_SIZE));
    let built = Regex::builder().configure(limits).build_from_hir(&anchored);
    built.map_err(|error| {
        unusable(
            pattern,
            match error.size_limit() {
                Some(limit) => format!("Compiled regex exceeds size limit of {limit} bytes."),
                None => error.to_string(),
            },
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_compiled_once_while_it_is_in_use_and_is_then_forgotten() {
        let pattern = "/shared/(a|b)+";
        let first = PathRegex::new(pattern).unwrap();
        let second = PathRegex::new(pattern).unwrap();
        assert!(Arc::ptr_eq(&first.regex, &second.regex));

        let checked = CheckedRegex::new(pattern).unwrap();
        let compiled = Arc::downgrade(&first.regex);
        drop((first, second));
        assert!(compiled.upgrade().is_none());
        assert!(Arc::ptr_eq(
            &checked.0,
            &CheckedRegex::new(pattern).unwrap().0
        ));
        assert_eq!(checked.groups(), 1);
        assert!(PathRegex::new(pattern).unwrap().is_match(b"/shared/ab"));

        drop(checked);
        assert!(!lock(&KNOWN).contains_key(pattern));
    }

    #[test]
    fn the_compiled_size_follows_the_repetitions_and_not_the_length_of_the_text() {
        let small = compiled_regex_size("/a(/[a-z0-9_-]{1,2}){1,2}").unwrap();
        let large = compiled_regex_size("/a(/[a-z0-9_-]{1,255}){1,20}").unwrap();
        assert!((1..16 << 10).contains(&small), "{small}");
        assert!((256 << 10..4 << 20).contains(&large), "{large}");
        let error = compiled_regex_size("(/[a-z]{1,255}){1,255}").unwrap_err();
        assert!(error.contains("exceeds size limit"), "{error}");
    }
}
