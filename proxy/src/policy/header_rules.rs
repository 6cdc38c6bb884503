//! Applies header rules. Every value is worked out before any header changes, so that no rule reads
//! what another has written.

use rota_http::Fields;
use rota_protocol::config::{HeaderRule, RESERVED_HEADERS};

use super::variables::Variables;

pub struct HeaderChanges<'a>(Vec<(&'a HeaderRule, Vec<u8>)>);

impl<'a> HeaderChanges<'a> {
    /// `status` is that of the response, if the rules are for one.
    pub fn new(rules: &'a [HeaderRule], variables: &Variables, status: Option<u16>) -> Self {
        let applies = |rule: &&HeaderRule| {
            let mut statuses = rule.statuses.iter().map(|it| Some(it.get() as u16));
            rule.statuses.is_empty() || statuses.any(|listed| listed == status)
        };
        let with_value = |rule: &'a HeaderRule| (rule, variables.expand(&rule.value));
        Self(rules.iter().filter(applies).map(with_value).collect())
    }

    pub fn apply(self, fields: &mut Fields) {
        for (rule, value) in self.0 {
            let value = value.trim_ascii();
            match rule.name.strip_suffix('*') {
                Some(prefix) => remove_with_prefix(fields, prefix),
                None if !rule.append => fields.remove_any_spelling(&rule.name),
                None => {}
            }
            if !value.is_empty() {
                fields.push(&rule.name, value);
            }
        }
    }
}

fn remove_with_prefix(fields: &mut Fields, prefix: &str) {
    let normalize = |name: &str| name.to_ascii_lowercase().replace('_', "-");
    let prefix = normalize(prefix);
    let names = fields
        .iter()
        .filter_map(|(name, _)| str::from_utf8(name).ok());
    let unwanted = names.map(normalize).filter(|name| {
        name.starts_with(&prefix) && name != "host" && !RESERVED_HEADERS.contains(&name.as_str())
    });
    for name in Vec::from_iter(unwanted) {
        fields.remove_any_spelling(&name);
    }
}
