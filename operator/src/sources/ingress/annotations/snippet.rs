//! Reads a snippet of nginx's config that has only header directives.

use rota_protocol::config::{HeaderRule, HeaderRules, Template};
use rota_protocol::units::Count;

use super::values::{header_name, template};

const MAX_RULES: usize = 128;
/// The proxy sets these by itself for a WebSocket, which is what a snippet sets them for.
const FOR_UPGRADES: [&str; 2] = ["connection", "upgrade"];

#[derive(Clone, Default, PartialEq)]
pub struct Snippet {
    pub rules: HeaderRules,
    /// The backend's headers that the client does not get.
    pub hidden: Vec<String>,
}

/// An error completes a sentence that starts with the snippet.
pub fn parse(text: &str) -> Result<Snippet, String> {
    let mut snippet = Snippet::default();
    for words in directives(text)? {
        let Some((name, arguments)) = words.split_first() else {
            continue;
        };
        let added = snippet.add(name, &Vec::from_iter(arguments.iter().map(String::as_str)));
        added.map_err(|why| format!("has the directive {}, {why}", super::quote(name)))?;
    }
    if snippet
        .rules
        .request
        .len()
        .max(snippet.rules.response.len())
        > MAX_RULES
    {
        return Err(format!("changes over {MAX_RULES} headers"));
    }
    Ok(snippet)
}

impl Snippet {
    pub fn extend(&mut self, other: Self) {
        self.rules.request.extend(other.rules.request);
        self.rules.response.extend(other.rules.response);
        self.hidden.extend(other.hidden);
    }

    fn add(&mut self, directive: &str, arguments: &[&str]) -> Result<(), String> {
        match (directive, arguments) {
            ("proxy_set_header", [name, _])
                if FOR_UPGRADES.iter().any(|it| name.eq_ignore_ascii_case(it)) => {}
            ("proxy_set_header", [name, value]) => self.rules.request.push(rule(name, value)?),
            ("proxy_hide_header", [name]) => self.hidden.push(rule(name, "")?.name),
            ("add_header", [name, value, rest @ ..]) if matches!(rest, [] | ["always"]) => {
                let statuses = HeaderRule::SUCCESSES.iter().filter(|_| rest.is_empty());
                self.rules.response.push(HeaderRule {
                    append: true,
                    statuses: statuses
                        .map(|status| Count::new((*status).into()))
                        .collect(),
                    ..rule(name, value)?
                });
            }
            ("more_set_headers" | "more_clear_headers", [_, ..]) => {
                self.add_more_headers(arguments, directive == "more_set_headers")?;
            }
            (
                "proxy_set_header" | "proxy_hide_header" | "add_header" | "more_set_headers"
                | "more_clear_headers",
                _,
            ) => {
                return Err("with the wrong number of arguments".into());
            }
            _ => {
                return Err("and Rota supports only add_header, more_set_headers, \
                more_clear_headers, proxy_set_header and proxy_hide_header"
                    .into());
            }
        }
        let Snippet { rules, .. } = self;
        let latest = HeaderRules {
            request: rules.request.last().into_iter().cloned().collect(),
            response: Vec::new(),
        };
        latest
            .check()
            .map_err(|error| format!("and {}", error.reason))
    }

    fn add_more_headers(&mut self, arguments: &[&str], has_values: bool) -> Result<(), String> {
        let mut options = HeaderRule::default();
        let mut lines = Vec::new();
        let mut arguments = arguments.iter();
        while let Some(&argument) = arguments.next() {
            match argument {
                "-a" if has_values => options.append = true,
                "-s" => {
                    for status in arguments.next().unwrap_or(&"").split_whitespace() {
                        options.statuses.push(
                            serde_json::from_str(status)
                                .map_err(|_| "whose -s is not a list of statuses")?,
                        );
                    }
                }
                _ if argument.starts_with('-') => {
                    return Err(format!("whose option {argument} Rota lacks"));
                }
                line => lines.push(line.split_once(':').unwrap_or((line, ""))),
            }
        }
        for (name, value) in lines {
            let HeaderRule { name, value, .. } =
                rule(name.trim(), if has_values { value.trim() } else { "" })?;
            self.rules.response.push(HeaderRule {
                name,
                value,
                ..options.clone()
            });
        }
        Ok(())
    }
}

fn rule(name: &str, value: &str) -> Result<HeaderRule, String> {
    let name = header_name(name).map_err(|why| format!("and {} {why}", super::quote(name)))?;
    // nginx would send a line break as it is. People write one only to wrap a long value.
    let lines = Vec::from_iter(value.lines().map(str::trim));
    let value = template(&lines.join(" ")).map_err(|why| format!("whose value {why}"))?;
    let rule = HeaderRule {
        name,
        value,
        ..HeaderRule::default()
    };
    let value = if rule.value.is_empty() {
        Template::default()
    } else {
        "any".into()
    };
    HeaderRule {
        value,
        ..rule.clone()
    }
    .check()
    .map_err(|error| format!("and {}", error.reason))?;
    Ok(rule)
}

/// Splits the text into directives, and those into words, as nginx does. A block ends the reading,
/// since no header directive has one.
fn directives(text: &str) -> Result<Vec<Vec<String>>, String> {
    let mut directives = Vec::new();
    let mut words = Vec::new();
    let mut characters = text.chars().peekable();
    while let Some(&first) = characters.peek() {
        match first {
            ';' | '{' | '}' => {
                characters.next();
                words.extend((first != ';').then(|| first.to_string()));
                directives.push(std::mem::take(&mut words));
                if first != ';' {
                    return Ok(directives);
                }
            }
            '#' => _ = characters.find(|it| *it == '\n'),
            _ if first.is_whitespace() => _ = characters.next(),
            _ => words.push(word(&mut characters)?),
        }
    }
    match words.first() {
        Some(name) => Err(format!(
            "has the directive {} without a final ;",
            super::quote(name)
        )),
        None => Ok(directives),
    }
}

fn word(characters: &mut std::iter::Peekable<std::str::Chars>) -> Result<String, String> {
    let quote = characters.next_if(|it| matches!(it, '"' | '\''));
    let belongs = |it: &char| quote.is_some() || !(it.is_whitespace() || *it == ';');
    let mut word = String::new();
    while let Some(character) = characters.next_if(belongs) {
        match character {
            _ if Some(character) == quote => return Ok(word),
            '\\' => word.push(
                characters
                    .next_if(|it| matches!(it, '"' | '\'' | '\\'))
                    .unwrap_or('\\'),
            ),
            _ => word.push(character),
        }
    }
    match quote {
        Some(quote) => Err(format!("has a {quote} that is never closed")),
        None => Ok(word),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quotes_comments_and_line_ends_are_read_as_nginx_reads_them() {
        let text = "# a; comment\r\nmore_set_headers -s '404 500' \"A: x;\\\"y\\\" #z\" 'B';\r\n\
                    proxy_set_header Connection \"upgrade\"; proxy_set_header C ${host}:80;\n\
                    add_header D \"one;\n   two\" always;more_clear_headers X-*;";
        let expected = json!({
            "request": [{"name": "C", "value": "${host}:80"}],
            "response": [
                {"name": "A", "value": "x;\"y\" #z", "statuses": [404, 500]},
                {"name": "B", "statuses": [404, 500]},
                {"name": "D", "value": "one; two", "append": true},
                {"name": "X-*"},
            ],
        });
        assert_eq!(json!(parse(text).unwrap().rules), expected);
    }

    #[test]
    fn anything_else_is_refused_by_name() {
        for (text, cause) in [
            (
                "add_header A b; deny all;",
                "directive \"deny\", and Rota supports only",
            ),
            ("if ($http_x) { return 403; }", "directive \"if\""),
            ("location /a { add_header A b; }", "directive \"location\""),
            ("add_header A b }", "wrong number of arguments"),
            ("add_header A b", "without a final ;"),
            ("add_header A \"b;", "never closed"),
            ("add_header A $geoip_city;", "$geoip_city"),
            ("more_set_headers -t text/html 'A: b';", "option -t"),
            (
                "more_set_headers 'Content-Length: 0';",
                "only the proxy sets",
            ),
            ("proxy_set_header Host '';", "exactly one Host"),
        ] {
            let error = parse(text).err().unwrap();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
