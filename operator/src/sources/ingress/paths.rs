//! One path of an Ingress, and its meaning as a regular expression.

use rota_protocol::config::regex_groups;

use crate::resources::ServiceRef;

const METACHARACTERS: &str = r"\.+*?()|[]{}^$";
const MAX_COVER_LENGTH: usize = 1024;

#[derive(Clone, PartialEq)]
pub struct Path {
    /// Empty for any host.
    pub host: String,
    pub text: String,
    /// ingress-nginx treats every other path type as `Prefix`, including `ImplementationSpecific`.
    pub is_exact: bool,
    /// The number of capture groups if the path is read as a regex, or what is wrong with it.
    /// Another Ingress of the same host can cause it to be read as one.
    pub groups: Result<usize, String>,
    pub service: Option<ServiceRef>,
}

impl Path {
    pub fn new(host: &str, text: String, is_exact: bool, service: Option<ServiceRef>) -> Self {
        let mut path = Self {
            host: host.to_owned(),
            text,
            is_exact,
            groups: Ok(0),
            service,
        };
        if !path.is_literal() {
            path.groups = regex_groups(&path.text);
        }
        path
    }

    /// Returns the prefix `/`, which is the path of a default backend.
    pub fn root(service: Option<ServiceRef>) -> Self {
        Self::new("", "/".into(), false, service)
    }

    pub fn is_root(&self) -> bool {
        self.text == "/" && !self.is_exact
    }

    /// Whether the path has no regex metacharacter other than a dot.
    pub fn is_literal(&self) -> bool {
        !self
            .text
            .contains(|character| character != '.' && METACHARACTERS.contains(character))
    }

    /// Returns the path as a client has to send it, for a host without regexes.
    pub fn encoded(&self) -> String {
        let escapes = [(' ', "%20"), ('#', "%23"), (';', "%3B"), ('?', "%3F")];
        escapes
            .iter()
            .fold(self.text.clone(), |text, (character, escape)| {
                text.replace(*character, escape)
            })
    }

    /// Returns the text that every match of the regex starts with, ignoring case.
    pub fn literal_prefix(&self) -> &str {
        if has_outer_alternatives(&self.text) {
            return "";
        }
        match self
            .text
            .find(|character| METACHARACTERS.contains(character))
        {
            None => &self.text,
            Some(end) if self.text[end..].starts_with(['?', '*', '{']) => {
                &self.text[..self.text.floor_char_boundary(end.saturating_sub(1))]
            }
            Some(end) => &self.text[..end],
        }
    }

    /// Returns a small regex for everything that the path might match. It stands in for a path that
    /// does not compile, so that none of that path's requests goes to another Ingress.
    pub fn cover(&self) -> String {
        let prefix = self.literal_prefix();
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_COVER_LENGTH)];
        format!("(?i:{prefix}).*")
    }

    /// Returns nginx's `location ~* "^TEXT"` as a regex for a whole path. If the path is not a
    /// valid regex, returns its [`cover`](Self::cover).
    pub fn regex(&self, suffix: &str) -> String {
        match &self.groups {
            Err(_) => self.cover(),
            // The anchor belongs to the first alternative only.
            Ok(_) if has_outer_alternatives(&self.text) => {
                format!(".*?(?i:^{}{suffix}).*", self.text)
            }
            Ok(_) => format!("(?i:{}{suffix}).*", self.text),
        }
    }
}

/// Whether the regex has a `|` outside all parentheses and brackets.
fn has_outer_alternatives(regex: &str) -> bool {
    let mut depth = 0;
    let mut is_in_class = false;
    let mut bytes = regex.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'[' | b']' => is_in_class = byte == b'[',
            _ if is_in_class => {}
            b'(' => depth += 1,
            b')' => depth -= 1,
            b'|' if depth == 0 => return true,
            _ => {}
        }
    }
    false
}
