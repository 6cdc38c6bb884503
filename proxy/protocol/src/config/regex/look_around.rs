//! Regexes with look-around, which no automaton can match. They are matched by backtracking, with
//! limits that keep one match within a few milliseconds.

use fancy_regex::{Expr, Regex, RegexBuilder};

use super::Groups;

const MAX_PATH: usize = 2048;
const MAX_BACKTRACKS: usize = 5000;
const MAX_PATTERN: usize = 512;
const MAX_LOOK_AROUNDS: usize = 8;
/// The limit for the automaton of each part without look-around.
const MAX_PART_SIZE: usize = 32 << 10;

pub struct LookAround {
    regex: Regex,
    /// The most memory that the regex and its caches take.
    pub size: usize,
}

fn count_in(pattern: &str) -> usize {
    let openings = ["(?=", "(?!", "(?<=", "(?<!"];
    openings
        .map(|opening| pattern.matches(opening).count())
        .iter()
        .sum()
}

/// Whether `pattern` may have look-around.
pub fn is_in(pattern: &str) -> bool {
    count_in(pattern) > 0
}

impl LookAround {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let count = count_in(pattern);
        if pattern.len() > MAX_PATTERN || count > MAX_LOOK_AROUNDS {
            return Err(format!(
                "with look-around, it may have {MAX_PATTERN} bytes and {MAX_LOOK_AROUNDS} \
                 look-arounds"
            ));
        }
        // An unbalanced parenthesis in the pattern could escape the anchors.
        Expr::parse_tree(pattern).map_err(|error| error.to_string())?;
        let regex = RegexBuilder::new(&format!("^(?s:{pattern})$"))
            .backtrack_limit(MAX_BACKTRACKS)
            .delegate_size_limit(MAX_PART_SIZE)
            .delegate_dfa_size_limit(MAX_PART_SIZE)
            .build();
        Ok(Self {
            regex: regex.map_err(|error| error.to_string())?,
            size: (count + 1) * 4 * MAX_PART_SIZE,
        })
    }

    pub fn groups(&self) -> usize {
        self.regex.captures_len() - 1
    }

    /// Returns `None` if the path is too long, is not UTF-8, or takes too many steps.
    pub fn try_match(&self, path: &[u8]) -> Option<bool> {
        self.regex.is_match(as_text(path)?).ok()
    }

    pub fn captures(&self, path: &[u8]) -> Option<Groups> {
        let captures = self.regex.captures(as_text(path)?).ok()??;
        Some(captures.iter().map(|group| Some(group?.range())).collect())
    }
}

fn as_text(path: &[u8]) -> Option<&str> {
    str::from_utf8(path).ok().filter(|_| path.len() <= MAX_PATH)
}

#[cfg(test)]
mod tests {
    use crate::config::PathRegex;

    #[test]
    fn look_around_matches_whole_paths_and_has_groups() {
        let regex = PathRegex::new("(?i:/((?!admin|api/).*)).*").unwrap();
        assert_eq!(regex.try_match(b"/shop"), Some(true));
        assert_eq!(regex.try_match(b"/ADMIN/x"), Some(false));
        assert_eq!(regex.captures(b"/shop")[1], Some(1..5));
        assert!(PathRegex::new("(?!a))|(x").is_err());
    }

    #[test]
    fn a_path_that_costs_too_much_has_no_result() {
        let regex = PathRegex::new("/((?!x)a|a(?!y))*b").unwrap();
        assert_eq!(regex.try_match(b"/aab"), Some(true));
        assert_eq!(
            regex.try_match(format!("/{}", "a".repeat(40)).as_bytes()),
            None
        );
        assert_eq!(
            regex.try_match(format!("/{}b", "a".repeat(3000)).as_bytes()),
            None
        );
        assert_eq!(regex.try_match(b"/\xff"), None);
    }
}
