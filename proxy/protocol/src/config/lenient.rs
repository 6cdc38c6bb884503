//! Reads a config that a newer release may have written, skipping what this release does not
//! understand and listing it in `problems`.
//!
//! Routes and pools are returned one at a time, so that a reader need not hold all of them in
//! memory.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{
    Certificate, Config, ConfigPatch, Document, Endpoint, GatewayPart, Listener, Match, Pool,
    Route, RouteOutline, RouteProtocol, RouteTls, Rule,
};
use crate::decode::{FieldError, strict};

/// The decoded pools and endpoints of a [`ConfigPatch`]. `None` marks an entry that is removed, or
/// a pool that is not understood.
pub struct BackendChanges {
    pub pools: BTreeMap<String, Option<Pool>>,
    pub endpoints: BTreeMap<String, Option<Vec<Endpoint>>>,
    pub problems: Vec<FieldError>,
}

impl Config {
    /// Reads the whole config, and returns it with the problems that were found.
    pub fn read_lenient(document: &Document) -> Result<(Self, Vec<FieldError>), FieldError> {
        let mut config = Self::read_settings_lenient(document)?;
        let mut problems = Vec::new();
        config.endpoints = document.read_endpoints_lenient(&mut problems);
        config.pools = document.read_pools_lenient(&mut problems).collect();
        let has_pool = |pool: &str| config.pools.contains_key(pool);
        let mut routes = Vec::new();
        for (index, text) in document.routes().into_iter().enumerate() {
            let (route, problem) = config.read_route_lenient(text, index, &has_pool, |_| {});
            routes.push(route);
            problems.extend(problem);
        }
        config.routes = routes;
        Ok((config, problems))
    }

    /// Reads everything except the routes, pools and endpoints.
    ///
    /// This is the only step that can reject a config. It fails if a proxy-wide setting is not
    /// understood, or if a route has no [`RouteOutline`]. Certificates are not parsed here, so a
    /// bad one fails only its own handshakes.
    pub fn read_settings_lenient(document: &Document) -> Result<Self, FieldError> {
        let config: Self = strict(&document.settings().to_value())?;
        config.check_settings()?;
        check_outlines(document.routes(), 0)?;
        Ok(config)
    }

    /// Reads the route at `index`, and checks it against this config's listeners and certificates.
    /// A route that is not understood keeps its matches, its rules are unavailable, and the problem
    /// is returned with it. The route must have a [`RouteOutline`].
    ///
    /// `before_check` can compile the route's regexes and keep them, so that the check compiles
    /// none.
    pub fn read_route_lenient(
        &self,
        text: &RawValue,
        index: usize,
        has_pool: &dyn Fn(&str) -> bool,
        before_check: impl FnOnce(&Route),
    ) -> (Route, Option<FieldError>) {
        let read = decode(text).and_then(|route| {
            before_check(&route);
            self.check_route(&route, has_pool)?;
            Ok(route)
        });
        match read {
            Ok(route) => (route, None),
            Err(error) => {
                let error = error.within(format_args!("routes[{index}]"));
                (
                    unavailable_route(text, &error).unwrap_or_default(),
                    Some(error),
                )
            }
        }
    }
}

impl Document {
    /// Reads the endpoint lists. A list that is not understood is read as empty.
    pub fn read_endpoints_lenient(
        &self,
        problems: &mut Vec<FieldError>,
    ) -> BTreeMap<String, Vec<Endpoint>> {
        let mut lists = BTreeMap::new();
        for (name, text) in self.endpoints() {
            let list = read_endpoints(&name, text, problems);
            lists.insert(name, list);
        }
        lists
    }

    /// Reads the pools, leaving out any that is not understood.
    pub fn read_pools_lenient(
        &self,
        problems: &mut Vec<FieldError>,
    ) -> impl Iterator<Item = (String, Pool)> {
        let services = self.endpoints();
        self.pools().into_iter().filter_map(move |(name, text)| {
            let check =
                |pool: &Pool| Config::check_pool(pool, &|service| services.contains_key(service));
            read_pool(&name, text, check, problems).map(|pool| (name, pool))
        })
    }
}

impl ConfigPatch {
    /// Fails if a config with these `listeners` would be rejected once it is patched.
    pub fn check(&self, listeners: &[Listener]) -> Result<(), FieldError> {
        let certificates = self.read_certificates()?;
        for listener in listeners {
            if let Some(name) = &listener.default_certificate
                && let Some(None) = certificates.get(name)
            {
                let reason = format!(
                    "it is the default certificate of the listener {}",
                    listener.name
                );
                return Err(FieldError::new(format!("certificates.{name}"), reason));
            }
        }
        check_outlines(
            self.routes.added.iter().map(|text| &**text),
            self.routes.start,
        )
    }

    /// Decodes the certificates that the patch changes, without parsing their PEM. `None` marks one
    /// that is removed.
    pub fn read_certificates(&self) -> Result<BTreeMap<String, Option<Certificate>>, FieldError> {
        let mut certificates = BTreeMap::new();
        for (name, text) in &self.certificates {
            let decoded = text.as_deref().map(decode).transpose();
            let certificate =
                decoded.map_err(|error| error.within(format_args!("certificates.{name}")))?;
            certificates.insert(name.clone(), certificate);
        }
        Ok(certificates)
    }

    /// Decodes the pools and endpoints that the patch changes.
    pub fn read_backends_lenient(&self) -> BackendChanges {
        let mut problems = Vec::new();
        let mut endpoints = BTreeMap::new();
        for (name, text) in &self.endpoints {
            let list = text
                .as_deref()
                .map(|text| read_endpoints(name, text, &mut problems));
            endpoints.insert(name.clone(), list);
        }
        let mut pools = BTreeMap::new();
        for (name, text) in &self.pools {
            let pool = text
                .as_deref()
                .and_then(|text| read_pool(name, text, Pool::check, &mut problems));
            pools.insert(name.clone(), pool);
        }
        BackendChanges {
            pools,
            endpoints,
            problems,
        }
    }
}

/// Checks that each route has a [`RouteOutline`], without which the proxy cannot tell which
/// requests the route was meant for. `start` is the index of the first of `routes` in the config.
fn check_outlines<'a>(
    routes: impl IntoIterator<Item = &'a RawValue>,
    start: usize,
) -> Result<(), FieldError> {
    let unreadable = routes
        .into_iter()
        .position(|text| RouteOutline::of(text).is_none());
    match unreadable {
        Some(index) => Err(FieldError::new(
            format!("routes[{}]", start.saturating_add(index)),
            "it is no route with a name and rules",
        )),
        None => Ok(()),
    }
}

fn read_endpoints(name: &str, text: &RawValue, problems: &mut Vec<FieldError>) -> Vec<Endpoint> {
    match decode::<Vec<Endpoint>>(text) {
        Ok(mut list) => {
            list.shrink_to_fit();
            list
        }
        Err(error) => {
            problems.push(error.within(format_args!("endpoints.{name}")));
            Vec::new()
        }
    }
}

fn read_pool(
    name: &str,
    text: &RawValue,
    check: impl FnOnce(&Pool) -> Result<(), FieldError>,
    problems: &mut Vec<FieldError>,
) -> Option<Pool> {
    match decode(text).and_then(|pool| check(&pool).map(|()| pool)) {
        Ok(mut pool) => {
            pool.backends.shrink_to_fit();
            Some(pool)
        }
        Err(error) => {
            problems.push(error.within(format_args!("pools.{name}")));
            None
        }
    }
}

/// Decodes `text` with the same result as [`strict`]. That function is several times slower, so it
/// is called only to produce the error message.
fn decode<T: DeserializeOwned>(text: &RawValue) -> Result<T, FieldError> {
    let mut has_unknown_field = false;
    let mut deserializer = serde_json::Deserializer::from_str(text.get());
    match serde_ignored::deserialize(&mut deserializer, |_| has_unknown_field = true) {
        Ok(value) if !has_unknown_field => Ok(value),
        _ => strict(&parse(text)),
    }
}

/// Parses `text`. JSON that is nested too deeply becomes null, which no caller accepts.
fn parse(text: &RawValue) -> Value {
    serde_json::from_str(text.get()).unwrap_or_default()
}

/// Builds a stand-in for a route that is not understood: the hosts and matches that can be read,
/// with every rule unavailable. A condition that is not understood is left out, so a match can
/// become broader but never narrower.
fn unavailable_route(text: &RawValue, error: &FieldError) -> Option<Route> {
    let outline = RouteOutline::of(text)?;
    let route = parse(text);
    let rules = (0..outline.rules.len()).map(|index| {
        let r#match = Match::deserialize(&route["rules"][index]["match"]).unwrap_or_default();
        Rule::unavailable(r#match, error.to_string())
    });
    Some(Route {
        name: outline.name,
        listeners: outline.listeners,
        hosts: outline.hosts,
        protocol: RouteProtocol::deserialize(&route["protocol"]).unwrap_or_default(),
        tls: RouteTls::deserialize(&route["tls"]).ok(),
        gateway: GatewayPart::deserialize(&route["gateway"]).ok(),
        rules: rules.collect(),
        ..Route::default()
    })
}
