//! Turns the filters of a rule or a backend into the settings of a config.

use rota_protocol::config::{
    self, Cors, CorsMode, Fraction, HeaderEdits, HeaderRule, HeaderRules, Headers, Mirror, Rule,
    Scheme, Template,
};
use rota_protocol::units::Count;

use super::Translator;
use crate::resources::gateway_api::GatewayReason::{IncompatibleFilters, UnsupportedValue};
use crate::resources::gateway_api::{
    CorsFilter, Fault, Filter, Header, HeaderModifier, PathModifier, RequestMirror, RequestRedirect,
};

/// What Gateway API takes for an unset `maxAge`, in seconds.
const DEFAULT_MAX_AGE: u32 = 5;

impl Translator<'_> {
    /// Applies any filter but an `ExtensionRef`. `field` is the filter's path.
    pub(super) fn apply_filter(
        &mut self,
        filter: &Filter,
        field: &str,
        rule: &mut Rule,
    ) -> Result<(), Fault> {
        match filter.r#type.as_str() {
            "RequestHeaderModifier" => {
                rule.request_headers = header_edits(settings(&filter.request_header_modifier)?)
            }
            "ResponseHeaderModifier" => {
                rule.response_headers = header_edits(settings(&filter.response_header_modifier)?)
            }
            "RequestRedirect" => {
                rule.redirect = Some(self.redirect(settings(&filter.request_redirect)?)?)
            }
            "URLRewrite" => {
                let rewrite = settings(&filter.url_rewrite)?;
                let (path, path_prefix) = new_path(&rewrite.path)?;
                rule.rewrite = Some(config::Rewrite {
                    path,
                    path_prefix,
                    host: rewrite.hostname.clone(),
                });
            }
            "CORS" => rule.cors = Some(Box::new(cors(settings(&filter.cors)?)?)),
            "RequestMirror" => {
                let mirror = settings(&filter.request_mirror)?;
                let fraction = fraction(mirror)?;
                // The rule does without a mirror that is missing.
                match self.pool_for(&mirror.backend_ref) {
                    Ok(pool) => rule.mirrors.push(Mirror {
                        pool,
                        fraction,
                        ..Mirror::default()
                    }),
                    Err(fault) => self.output.unresolved.push(fault.at(field)),
                }
            }
            other => {
                return Err(
                    UnsupportedValue.because(format!("Rota has no filter of the type {other:?}"))
                );
            }
        }
        if rule.redirect.is_some() && (rule.rewrite.is_some() || !rule.mirrors.is_empty()) {
            return Err(IncompatibleFilters.because("a redirected request goes to no backend"));
        }
        Ok(())
    }

    fn redirect(&self, spec: &RequestRedirect) -> Result<config::Redirect, Fault> {
        let scheme = match spec.scheme.as_deref() {
            None => None,
            Some("http") => Some(Scheme::Http),
            Some("https") => Some(Scheme::Https),
            Some(other) => {
                return Err(UnsupportedValue
                    .because(format!("the scheme must be http or https, not {other:?}")));
            }
        };
        let (path, path_prefix) = new_path(&spec.path)?;
        let port = spec.port.or(self.variant.port.filter(|_| scheme.is_none()));
        Ok(config::Redirect {
            scheme,
            host: spec.hostname.clone(),
            port: port.map(|port| count("port", port.into())).transpose()?,
            path,
            path_prefix,
            status: count("statusCode", spec.status_code.unwrap_or(302).into())?,
        })
    }
}

/// Returns the header rules for the filters of one backend.
pub fn of_backend(filters: &[Filter]) -> Result<Option<Box<HeaderRules>>, Fault> {
    let mut rules = HeaderRules::default();
    for filter in filters {
        match filter.r#type.as_str() {
            "RequestHeaderModifier" => {
                rules.request = header_rules(settings(&filter.request_header_modifier)?)
            }
            "ResponseHeaderModifier" => {
                rules.response = header_rules(settings(&filter.response_header_modifier)?)
            }
            other => {
                return Err(UnsupportedValue.because(format!(
                    "filters: a backend can only modify headers: move the {other} to the \
                     rule's filters"
                )));
            }
        }
    }
    Ok((!rules.is_empty()).then(|| Box::new(rules)))
}

pub fn settings<T>(field: &Option<T>) -> Result<&T, Fault> {
    let missing = || UnsupportedValue.because("the filter lacks the field that its type names");
    field.as_ref().ok_or_else(missing)
}

pub fn count<const MIN: u32, const MAX: u32>(
    field: &str,
    value: u32,
) -> Result<Count<MIN, MAX>, Fault> {
    let out_of_range =
        |_| UnsupportedValue.because(format!("{field} must be {MIN} to {MAX}, not {value}"));
    i64::from(value).try_into().map_err(out_of_range)
}

fn header_edits(spec: &HeaderModifier) -> HeaderEdits {
    // Of several headers with the same name, only the first counts.
    let to_map = |headers: &[Header]| {
        let mut map = Headers::new();
        for Header { name, value } in headers {
            if !map.keys().any(|other| other.eq_ignore_ascii_case(name)) {
                map.insert(name.clone(), value.clone());
            }
        }
        map
    };
    HeaderEdits {
        set: to_map(&spec.set),
        add: to_map(&spec.add),
        remove: spec.remove.clone(),
    }
}

fn header_rules(spec: &HeaderModifier) -> Vec<HeaderRule> {
    let HeaderEdits { set, add, remove } = header_edits(spec);
    let rule = |name: &str, value: &str, append| HeaderRule {
        append,
        ..HeaderRule::set(name, Template::literal(value))
    };
    let removals = remove.iter().map(|name| rule(name, "", false));
    removals
        .chain(set.iter().map(|(name, value)| rule(name, value, false)))
        .chain(add.iter().map(|(name, value)| rule(name, value, true)))
        .collect()
}

/// Returns the new path, or else the new prefix.
fn new_path(spec: &Option<PathModifier>) -> Result<(Option<String>, Option<String>), Fault> {
    let Some(spec) = spec else {
        return Ok((None, None));
    };
    let or_root = |path: &Option<String>| {
        Some(
            path.clone()
                .filter(|it| !it.is_empty())
                .unwrap_or("/".into()),
        )
    };
    match spec.r#type.as_str() {
        "ReplaceFullPath" => Ok((or_root(&spec.replace_full_path), None)),
        "ReplacePrefixMatch" => Ok((None, or_root(&spec.replace_prefix_match))),
        other => {
            Err(UnsupportedValue.because(format!("path: Rota does not know the type {other:?}")))
        }
    }
}

fn fraction(spec: &RequestMirror) -> Result<Option<Fraction>, Fault> {
    let Some(percent) = spec.percent else {
        return Ok(spec.fraction);
    };
    Ok(Some(Fraction {
        numerator: count("percent", percent.into())?,
        denominator: Fraction::percent(),
    }))
}

fn cors(spec: &CorsFilter) -> Result<Cors, Fault> {
    // A browser leaves the scheme's own port out of an origin.
    let normalize = |origin: &String| {
        let port = if origin.starts_with("https:") {
            ":443"
        } else {
            ":80"
        };
        origin.strip_suffix(port).unwrap_or(origin).to_owned()
    };
    Ok(Cors {
        allow_origins: spec.allow_origins.iter().map(normalize).collect(),
        allow_methods: spec.allow_methods.clone(),
        allow_headers: spec.allow_headers.clone(),
        expose_headers: spec.expose_headers.clone(),
        allow_credentials: spec.allow_credentials,
        max_age_seconds: Some(count("maxAge", spec.max_age.unwrap_or(DEFAULT_MAX_AGE))?),
        mode: CorsMode::GatewayApi,
    })
}
