//! Rules out most of a host's regexes in one pass over a path, by the text that each requires.
//!
//! `/.*/images/.*` can only match a path that has `/images/` in it.

use aho_corasick::AhoCorasick;
use foldhash::HashMap;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};
use smallvec::SmallVec;

#[derive(Clone)]
pub struct Prefilter {
    /// For the literals that must match exactly, and for those that may have any case.
    searchers: [AhoCorasick; 2],
    /// The literals of each regex, as a searcher's position and its id for the literal.
    required: Vec<SmallVec<[(u8, u32); 2]>>,
}

/// Text that every match of a regex contains.
#[derive(Default)]
struct Literal {
    bytes: Vec<u8>,
    ignores_case: bool,
}

impl Prefilter {
    /// Returns `None` if the literals are too many to search for.
    pub fn new<'a>(patterns: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut lists: [Vec<Vec<u8>>; 2] = Default::default();
        let mut ids = HashMap::default();
        let mut number = |literal: Literal| {
            let kind = u8::from(literal.ignores_case);
            let list = &mut lists[usize::from(kind)];
            let id = ids
                .entry((kind, literal.bytes))
                .or_insert_with_key(|(_, bytes)| {
                    list.push(bytes.clone());
                    list.len() as u32 - 1
                });
            (kind, *id)
        };
        let required = patterns
            .map(|pattern| literals(pattern).map(&mut number).collect())
            .collect();
        let [exact, any_case] = [false, true].map(|ignores_case| {
            AhoCorasick::builder()
                .ascii_case_insensitive(ignores_case)
                .build(&lists[usize::from(ignores_case)])
        });
        Some(Self {
            searchers: [exact.ok()?, any_case.ok()?],
            required,
        })
    }

    /// Returns the positions of the regexes that may match `path`, in order.
    pub fn candidates(&self, path: &[u8]) -> impl Iterator<Item = usize> {
        let found = self.searchers.each_ref().map(|searcher| {
            let mut found = vec![false; searcher.patterns_len()];
            if !found.is_empty() {
                for literal in searcher.find_overlapping_iter(path) {
                    found[literal.pattern()] = true;
                }
            }
            found
        });
        let is_found = move |&(kind, id): &(u8, u32)| found[usize::from(kind)][id as usize];
        (0..self.required.len()).filter(move |&regex| self.required[regex].iter().all(&is_found))
    }
}

/// Leaves out literals of one byte, which nearly every path has.
fn literals(pattern: &str) -> impl Iterator<Item = Literal> {
    let mut literals = Vec::new();
    let mut last = Literal::default();
    let mut parser = ParserBuilder::new().unicode(false).utf8(false).build();
    if let Ok(hir) = parser.parse(pattern) {
        collect(&hir, &mut last, &mut literals);
    }
    literals.push(last);
    literals.into_iter().filter(|it| it.bytes.len() > 1)
}

/// Extends `current` with what `hir` requires, and moves it to `complete` wherever the text varies.
fn collect(hir: &Hir, current: &mut Literal, complete: &mut Vec<Literal>) {
    match hir.kind() {
        HirKind::Literal(literal) => current.bytes.extend_from_slice(&literal.0),
        HirKind::Class(class) if let Some(letter) = letter_in_either_case(class) => {
            current.bytes.push(letter);
            current.ignores_case = true;
        }
        HirKind::Concat(parts) => {
            for part in parts {
                collect(part, current, complete);
            }
        }
        HirKind::Capture(group) => collect(&group.sub, current, complete),
        HirKind::Empty | HirKind::Look(_) => {}
        HirKind::Class(_) | HirKind::Repetition(_) | HirKind::Alternation(_) => {
            complete.push(std::mem::take(current));
        }
    }
}

fn letter_in_either_case(class: &Class) -> Option<u8> {
    let Class::Bytes(class) = class else {
        return None;
    };
    let [upper, lower] = class.ranges() else {
        return None;
    };
    let letter = lower.start();
    let bounds = [upper.start(), upper.end(), lower.end()];
    let is_letter = bounds.iter().all(|it| it.eq_ignore_ascii_case(&letter));
    is_letter.then_some(letter)
}

#[cfg(test)]
mod tests {
    use rota_protocol::config::PathRegex;

    use super::*;

    fn candidates(patterns: &[&str], path: &str) -> Vec<usize> {
        let prefilter = Prefilter::new(patterns.iter().copied()).unwrap();
        prefilter.candidates(path.as_bytes()).collect()
    }

    #[test]
    fn a_regex_is_a_candidate_only_if_the_path_has_all_its_literals() {
        let patterns = [
            "/.*/img/.*",
            "(?i)/api(/v1)/.*[.]json",
            "/(a|b)+",
            "/img/.*png",
        ];
        assert_eq!(candidates(&patterns, "/x/img/y"), [0, 2]);
        assert_eq!(candidates(&patterns, "/x/IMG/y"), [2]);
        assert_eq!(candidates(&patterns, "/API/v1/img/png.Json"), [0, 1, 2, 3]);
        assert_eq!(candidates(&patterns, "/api/v1/x"), [2]);
    }

    #[test]
    fn no_regex_that_matches_is_ever_ruled_out() {
        let pieces = [
            "a", "b", "A", "/", "ab", "/a", ".", ".*", "a?", "(ab)*", "(a/)+", "(b/)", "(a|bb)",
            "[aA]", "[ab]", "[Ab]", "(?i)", "(?-i)", "(?u:a)", "(?i:Ab)", r"\b", "a{2}", "|", "()",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |from: &[&str], count| -> String {
            let count = random.usize(..=count);
            (0..count)
                .map(|_| from[random.usize(..from.len())])
                .collect()
        };
        let patterns = (0..300).map(|_| PathRegex::new(&draw(&pieces, 5)).unwrap());
        let regexes: Vec<_> = patterns.collect();
        let prefilter = Prefilter::new(regexes.iter().map(PathRegex::pattern)).unwrap();
        let mut ruled_out = 0;
        for _ in 0..500 {
            let path = draw(&["a", "b", "A", "B", "/"], 6);
            let candidates: Vec<_> = prefilter.candidates(path.as_bytes()).collect();
            for (position, regex) in regexes.iter().enumerate() {
                if candidates.binary_search(&position).is_err() {
                    let pattern = regex.pattern();
                    assert!(!regex.is_match(path.as_bytes()), "{pattern} matches {path}");
                    ruled_out += 1;
                }
            }
        }
        assert!(ruled_out > 10_000, "{ruled_out}");
    }
}
