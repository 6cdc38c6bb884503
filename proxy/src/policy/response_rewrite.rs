//! Rewrites the URLs and cookies in a backend's response, as nginx's `proxy_redirect`,
//! `proxy_cookie_domain` and `proxy_cookie_path` do.

use rota_http::Fields;
use rota_protocol::config::{PathRegex, Replacement, ResponseRewrite};

use super::variables::Variables;

pub struct Rewriter {
    location: Option<Replacer>,
    cookie_domain: Option<Replacer>,
    cookie_path: Option<Replacer>,
}

struct Replacer {
    settings: Replacement,
    regex: Option<PathRegex>,
}

impl Rewriter {
    pub fn new(settings: &ResponseRewrite) -> Self {
        let compile = |replacement: &Option<Replacement>| {
            let settings = replacement.clone()?;
            let regex = settings.pattern().map(PathRegex::new).transpose().ok()?;
            Some(Replacer { settings, regex })
        };
        Self {
            location: compile(&settings.location),
            cookie_domain: compile(&settings.cookie_domain),
            cookie_path: compile(&settings.cookie_path),
        }
    }

    pub fn apply(&self, fields: &mut Fields, variables: &Variables) {
        if let Some(location) = &self.location {
            rewrite_all(fields, "Location", |url| {
                location.replace_start(url, variables)
            });
            rewrite_all(fields, "Refresh", |value| {
                let start =
                    memchr::memmem::find(&value.to_ascii_lowercase(), b"url=")? + "url=".len();
                Some(
                    [
                        &value[..start],
                        &location.replace_start(&value[start..], variables)?,
                    ]
                    .concat(),
                )
            });
        }
        if self.cookie_domain.is_some() || self.cookie_path.is_some() {
            rewrite_all(fields, "Set-Cookie", |cookie| {
                let parts = cookie
                    .split(|byte| *byte == b';')
                    .enumerate()
                    .map(|(index, part)| {
                        let attribute =
                            (index > 0).then(|| self.rewrite_attribute(part, variables));
                        attribute.flatten().unwrap_or_else(|| part.to_vec())
                    });
                Some(Vec::from_iter(parts).join(&b';'))
            });
        }
    }

    fn rewrite_attribute(&self, attribute: &[u8], variables: &Variables) -> Option<Vec<u8>> {
        let (name, value) = attribute.split_at(memchr::memchr(b'=', attribute)? + 1);
        let mut replaced = match name.trim_ascii().to_ascii_lowercase().as_slice() {
            b"domain=" => self
                .cookie_domain
                .as_ref()?
                .replace_domain(value.trim_ascii(), variables)?,
            b"path=" => self
                .cookie_path
                .as_ref()?
                .replace_start(value.trim_ascii(), variables)?,
            _ => return None,
        };
        // A fixed text may add attributes, and a client's text may not.
        if self.has_separator_from_request(variables) {
            replaced.retain(|byte| *byte != b';');
        }
        Some([name, &replaced].concat())
    }

    fn has_separator_from_request(&self, variables: &Variables) -> bool {
        let replacers = self.cookie_domain.iter().chain(&self.cookie_path);
        let mut values = replacers.flat_map(|replacer| variables.values(&replacer.settings.to));
        values.any(|value| value.contains(&b';'))
    }
}

impl Replacer {
    fn replace_start(&self, text: &[u8], variables: &Variables) -> Option<Vec<u8>> {
        if let Some(regex) = &self.regex {
            return self.replace_match(regex, text, variables);
        }
        let rest = text.strip_prefix(variables.expand(&self.settings.from).as_slice())?;
        Some([&variables.expand(&self.settings.to), rest].concat())
    }

    fn replace_domain(&self, domain: &[u8], variables: &Variables) -> Option<Vec<u8>> {
        if let Some(regex) = &self.regex {
            return self.replace_match(regex, domain, variables);
        }
        let normalize = |name: &[u8]| name.strip_prefix(b".").unwrap_or(name).to_ascii_lowercase();
        let is_match = normalize(domain) == normalize(&variables.expand(&self.settings.from));
        is_match.then(|| variables.expand(&self.settings.to))
    }

    fn replace_match(
        &self,
        regex: &PathRegex,
        text: &[u8],
        variables: &Variables,
    ) -> Option<Vec<u8>> {
        let ranges = regex.captures(text).into_iter();
        let groups = &Vec::from_iter(ranges.map(|range| &text[range.unwrap_or_default()]));
        (!groups.is_empty()).then(|| {
            Variables {
                groups,
                ..*variables
            }
            .expand(&self.settings.to)
        })
    }
}

/// `rewrite` returns `None` for a value that stays as it is.
fn rewrite_all(fields: &mut Fields, name: &str, rewrite: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    let rewritten = fields
        .values(name)
        .map(|value| rewrite(value).unwrap_or_else(|| value.to_vec()));
    let values = Vec::from_iter(rewritten);
    fields.remove(name);
    for value in values {
        fields.push(name, &value);
    }
}
