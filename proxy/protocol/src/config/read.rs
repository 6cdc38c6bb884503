//! Reads a config strictly, and checks that its parts are consistent with each other.

use serde_json::Value;
use tracing::debug;

use super::{
    Certificate, Config, Listener, MAX_GATEWAY_PORTS, MAX_LISTENERS, Pool, Route, Rule, check_host,
};
use crate::decode::{FieldError, strict};

impl Config {
    /// Reads a config that a person may have written. Anything unknown or inconsistent is an error.
    pub fn read(value: &Value) -> Result<Self, FieldError> {
        Self::read_trusting(value, |_| false)
    }

    /// Like [`Self::read`], but does not parse the certificates for which `is_valid` holds.
    pub fn read_trusting(
        value: &Value,
        is_valid: impl Fn(&Certificate) -> bool,
    ) -> Result<Self, FieldError> {
        let config: Self = strict(value)?;
        config.check_settings()?;
        for (index, route) in config.routes.iter().enumerate() {
            let checked = config.check_route(route, &|pool| config.pools.contains_key(pool));
            checked.map_err(|error| error.within(format_args!("routes[{index}]")))?;
        }
        for (name, pool) in &config.pools {
            let checked = Self::check_pool(pool, &|service| config.endpoints.contains_key(service));
            checked.map_err(|error| error.within(format_args!("pools.{name}")))?;
        }
        for (name, certificate) in &config.certificates {
            if !is_valid(certificate) {
                debug!(name, "checking a certificate");
                certificate
                    .load()
                    .map_err(|reason| FieldError::new(format!("certificates.{name}"), reason))?;
            }
        }
        Ok(config)
    }

    pub(super) fn check_settings(&self) -> Result<(), FieldError> {
        if let Some(resolver) = &self.resolver {
            resolver.check().map_err(|error| error.within("resolver"))?;
        }
        if let Some(tracing) = &self.tracing {
            tracing.check().map_err(|error| error.within("tracing"))?;
        }
        let gateway_ports = self.listeners.iter().filter(|it| it.gateway).count();
        let count = self.listeners.len() - gateway_ports;
        if !(1..=MAX_LISTENERS).contains(&count) {
            return Err(FieldError::new(
                "listeners",
                format!("must have 1 to {MAX_LISTENERS} entries, not {count}"),
            ));
        }
        if gateway_ports > MAX_GATEWAY_PORTS {
            return Err(FieldError::new(
                "listeners",
                format!("must have at most {MAX_GATEWAY_PORTS} Gateway ports, not {gateway_ports}"),
            ));
        }
        for (index, listener) in self.listeners.iter().enumerate() {
            self.check_listener(listener, &self.listeners[..index])
                .map_err(|error| error.within(format_args!("listeners[{index}]")))?;
        }
        Ok(())
    }

    fn check_listener(&self, listener: &Listener, earlier: &[Listener]) -> Result<(), FieldError> {
        listener.check()?;
        self.check_certificate(&listener.default_certificate, "defaultCertificate")?;
        let Listener { name, port, .. } = listener;
        for other in earlier {
            if other.name == *name {
                return Err(FieldError::new("name", format!("{name} is used twice")));
            }
            if other.port == *port {
                return Err(FieldError::new("port", format!("{port} is used twice")));
            }
        }
        Ok(())
    }

    pub(super) fn check_route(
        &self,
        route: &Route,
        has_pool: &dyn Fn(&str) -> bool,
    ) -> Result<(), FieldError> {
        for (index, name) in route.listeners.iter().enumerate() {
            if !self.listeners.iter().any(|listener| {
                listener.name == *name && listener.takes(route.protocol, route.gateway.is_some())
            }) {
                let reason = format!("there is no listener {name:?} that takes routes");
                return Err(FieldError::new(format!("listeners[{index}]"), reason));
            }
        }
        for (index, host) in route.hosts.iter().enumerate() {
            check_host(host)
                .map_err(|reason| FieldError::new(format!("hosts[{index}]"), reason))?;
        }
        if let Some(tls) = &route.tls {
            self.check_certificate(&tls.certificate, "tls.certificate")?;
            if let Some(clients) = &tls.client_certificates {
                let checked = clients.check();
                checked.map_err(|error| error.within("tls.clientCertificates"))?;
            }
        }
        route.check_protocol()?;
        for (index, rule) in route.rules.iter().enumerate() {
            Self::check_rule(rule, has_pool)
                .map_err(|error| error.within(format_args!("rules[{index}]")))?;
        }
        Ok(())
    }

    fn check_rule(rule: &Rule, has_pool: &dyn Fn(&str) -> bool) -> Result<(), FieldError> {
        rule.check()?;
        match rule.pool_names().find(|(_, name)| !has_pool(name)) {
            Some((field, name)) => Err(FieldError::new(
                field.to_string(),
                format!("there is no pool {name:?}"),
            )),
            None => Ok(()),
        }
    }

    fn check_certificate(&self, name: &Option<String>, field: &str) -> Result<(), FieldError> {
        match name {
            Some(name) if !self.certificates.contains_key(name) => Err(FieldError::new(
                field,
                format!("certificates has no entry {name:?}"),
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn check_pool(
        pool: &Pool,
        has_service: &dyn Fn(&str) -> bool,
    ) -> Result<(), FieldError> {
        pool.check()?;
        for (index, backend) in pool.backends.iter().enumerate() {
            if let Some(service) = backend.service.as_ref().filter(|name| !has_service(name)) {
                let reason = format!("endpoints has no entry {service:?}");
                return Err(FieldError::new(
                    format!("backends[{index}].service"),
                    reason,
                ));
            }
        }
        Ok(())
    }
}
