//! The two ways to read a config: whole or not at all, and as far as this release understands it.

use serde::Deserialize;
use serde_json::Value;

use super::{Config, Document, MAX_LISTENERS, Match, Pool, Route, RouteTls, Rule, check_host};
use crate::decode::{FieldError, strict};

impl Config {
    /// Reads a config that a person may have written. Anything unknown or inconsistent is an error.
    pub fn read(value: &Value) -> Result<Self, FieldError> {
        let config: Self = strict(value)?;
        config.check_settings()?;
        for (index, route) in config.routes.iter().enumerate() {
            config.check_route(route).map_err(|error| error.within(format_args!("routes[{index}]")))?;
        }
        for (name, pool) in &config.pools {
            config.check_pool(pool).map_err(|error| error.within(format_args!("pools.{name}")))?;
        }
        for (name, certificate) in &config.certificates {
            certificate.load().map_err(|reason| FieldError::new(format!("certificates.{name}"), reason))?;
        }
        Ok(config)
    }

    /// Reads a config that a newer release may have written.
    ///
    /// A route that is not understood keeps its matches and is unavailable. A pool that is not understood is left
    /// out, and so are such endpoints. Each is named in the list that is returned. Only a setting of the whole
    /// proxy that is not understood is an error. Certificates are not opened: a bad one fails its own handshakes.
    pub fn salvage(document: &Document) -> Result<(Self, Vec<FieldError>), FieldError> {
        let mut routes = Vec::new();
        let (config, problems) = Self::salvage_with(document, &mut |route| routes.push(route))?;
        Ok((Self { routes, ..config }, problems))
    }

    /// The same, but each route goes to `take` and not into the config, for a reader that need not hold them all.
    pub fn salvage_with(
        document: &Document,
        take: &mut dyn FnMut(Route),
    ) -> Result<(Self, Vec<FieldError>), FieldError> {
        let mut config: Self = strict(&document.settings().to_value())?;
        config.check_settings()?;

        let mut problems = Vec::new();
        for (name, endpoints) in document.entries("endpoints") {
            let endpoints = strict(&endpoints).map_err(|error| error.within(format_args!("endpoints.{name}")));
            config.endpoints.insert(name, endpoints.map_err(|error| problems.push(error)).unwrap_or_default());
        }
        for (name, pool) in document.entries("pools") {
            match strict(&pool).and_then(|pool| config.check_pool(&pool).map(|()| pool)) {
                Ok(pool) => drop(config.pools.insert(name, pool)),
                Err(error) => problems.push(error.within(format_args!("pools.{name}"))),
            }
        }
        for (index, route) in document.items("routes").enumerate() {
            let mut route = match strict(&route).and_then(|route| config.check_route(&route).map(|()| route)) {
                Ok(route) => route,
                Err(error) => {
                    let error = error.within(format_args!("routes[{index}]"));
                    let outline = unavailable(&route, &error).ok_or_else(|| error.clone())?;
                    problems.push(error);
                    outline
                }
            };
            route.rules.shrink_to_fit();
            take(route);
        }
        Ok((config, problems))
    }

    fn check_settings(&self) -> Result<(), FieldError> {
        if let Some(resolver) = &self.resolver {
            if resolver.servers.is_empty() {
                return Err(FieldError::new("resolver.servers", "name at least one, such as 10.96.0.10:53"));
            }
            let mut domains = resolver.search.iter().map(|domain| domain.trim_end_matches('.'));
            domains.try_for_each(check_host).map_err(|reason| FieldError::new("resolver.search", reason))?;
        }
        let count = self.listeners.len();
        if !(1..=MAX_LISTENERS).contains(&count) {
            return Err(FieldError::new("listeners", format!("must have 1 to {MAX_LISTENERS} entries, not {count}")));
        }
        for (index, listener) in self.listeners.iter().enumerate() {
            listener.check().map_err(|error| error.within(format_args!("listeners[{index}]")))?;
            self.check_certificate(
                &listener.default_certificate,
                format_args!("listeners[{index}].defaultCertificate"),
            )?;
            for earlier in &self.listeners[..index] {
                let (field, value) = match () {
                    () if earlier.name == listener.name => ("name", listener.name.clone()),
                    () if earlier.port == listener.port => ("port", listener.port.to_string()),
                    () => continue,
                };
                return Err(FieldError::new(format!("listeners[{index}].{field}"), format!("{value} is used twice")));
            }
        }
        Ok(())
    }

    fn check_route(&self, route: &Route) -> Result<(), FieldError> {
        for (index, name) in route.listeners.iter().enumerate() {
            if !self.listeners.iter().any(|listener| listener.name == *name && listener.forward.is_none()) {
                let reason = format!("there is no listener {name:?} that takes routes");
                return Err(FieldError::new(format!("listeners[{index}]"), reason));
            }
        }
        for (index, host) in route.hosts.iter().enumerate() {
            check_host(host).map_err(|reason| FieldError::new(format!("hosts[{index}]"), reason))?;
        }
        route.tls.iter().try_for_each(|tls| self.check_certificate(&tls.certificate, "tls.certificate"))?;
        for (index, rule) in route.rules.iter().enumerate() {
            self.check_rule(rule).map_err(|error| error.within(format_args!("rules[{index}]")))?;
        }
        Ok(())
    }

    fn check_rule(&self, rule: &Rule) -> Result<(), FieldError> {
        rule.check()?;
        match rule.pools.iter().enumerate().find(|(_, pool)| !self.pools.contains_key(&pool.name)) {
            Some((index, pool)) => {
                Err(FieldError::new(format!("pools[{index}].name"), format!("there is no pool {:?}", pool.name)))
            }
            None => Ok(()),
        }
    }

    fn check_certificate(&self, name: &Option<String>, field: impl ToString) -> Result<(), FieldError> {
        match name.as_ref().filter(|name| !self.certificates.contains_key(*name)) {
            Some(name) => Err(FieldError::new(field.to_string(), format!("certificates has no entry {name:?}"))),
            None => Ok(()),
        }
    }

    fn check_pool(&self, pool: &Pool) -> Result<(), FieldError> {
        pool.check()?;
        for (index, backend) in pool.backends.iter().enumerate() {
            if let Some(service) = backend.service.as_ref().filter(|name| !self.endpoints.contains_key(*name)) {
                let reason = format!("endpoints has no entry {service:?}");
                return Err(FieldError::new(format!("backends[{index}].service"), reason));
            }
        }
        Ok(())
    }
}

/// The hosts and matches of a route, as far as they can be read, with every rule unavailable. A condition that is
/// not understood is left out, which makes the match broader, never narrower.
fn unavailable(route: &Value, error: &FieldError) -> Option<Route> {
    #[derive(Deserialize)]
    struct Outline {
        name: String,
        #[serde(default)]
        listeners: Vec<String>,
        #[serde(default)]
        hosts: Vec<String>,
        rules: Vec<Value>,
    }

    let Outline { name, listeners, hosts, rules } = Outline::deserialize(route).ok()?;
    let rules = rules.iter().map(|rule| Rule {
        r#match: Match::deserialize(&rule["match"]).unwrap_or_default(),
        unavailable: Some(error.to_string()),
        ..Rule::default()
    });
    Some(Route { name, listeners, hosts, tls: RouteTls::deserialize(&route["tls"]).ok(), rules: rules.collect() })
}
