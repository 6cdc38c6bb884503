//! Fills in what a route's rules refer to: backends, users and CAs. A rule that lacks something
//! that it cannot do without responds with 503.

use std::collections::BTreeSet;

use rota_protocol::config::{ClientCertificates, PoolField, RouteProtocol, Rule};

use super::placement::Placement;
use crate::compile::backends::Backends;
use crate::compile::credentials;
use crate::model::{CoreObjects, Diagnostic, Fleet, unavailable_rule};
use crate::resources::{Key, Reason};

/// Each rule gets a copy of its users. This bounds the copies, until the route's size is known.
const MAX_USERS_SIZE: usize = 8 << 20;

fn close(rule: &mut Rule, cause: &Diagnostic) {
    *rule = unavailable_rule(std::mem::take(&mut rule.r#match), &cause.to_string());
}

impl Placement<'_> {
    /// Returns the route's rules with the config names of their backends, and the backends' keys.
    pub(super) fn resolve_rules(
        &mut self,
        fleet: &Fleet,
        backends: &Backends,
    ) -> (Vec<Rule>, BTreeSet<Key>) {
        let mut used = BTreeSet::new();
        let mut rules = Vec::new();
        for index in 0..self.route.rules.len() {
            let mut rule = self.resolve_rule(index, backends, &mut used);
            if !rule.pools.is_empty() && self.route.protocol == RouteProtocol::Http {
                rule.max_body_size = rule.max_body_size.or(fleet.tenancy.default_max_body_size);
            }
            rules.push(rule);
        }
        (rules, used)
    }

    /// A rule needs its auth service, every backend that has a share of its requests, and at least
    /// one backend. It does without a mirror or an error page. In a Gateway's route, a missing
    /// backend fails only its own share.
    fn resolve_rule(
        &mut self,
        index: usize,
        backends: &Backends,
        used: &mut BTreeSet<Key>,
    ) -> Rule {
        let route = self.route;
        let mut rule = route.rules[index].clone();
        let fails_shares = route.gateway.is_some();
        let mut unusable = Vec::new();
        let mut resolve = |field: PoolField, name: &mut String, is_needed: bool| {
            let key = Key::new(route.namespace(), name);
            let resolved =
                backends
                    .pool_name(&key, route.backend_kind)
                    .map_err(|(reason, message)| {
                        let path = format_args!("spec.rules[{index}].{field}");
                        unusable.push((self.diagnostic(path, reason, message.clone()), is_needed));
                        message
                    })?;
            resolved.clone_into(name);
            used.insert(key);
            Ok::<_, String>(())
        };
        for (position, mut pool) in std::mem::take(&mut rule.pools).into_iter().enumerate() {
            let weight = pool.weight.get();
            match resolve(
                PoolField::Pools(position),
                &mut pool.name,
                weight > 0 && !fails_shares,
            ) {
                Ok(()) => rule.pools.push(pool),
                Err(why) if fails_shares => rule.add_unresolved(weight, &why),
                Err(_) => {}
            }
        }
        if let Some(auth) = &mut rule.external_auth {
            let _ = resolve(PoolField::ExternalAuth, &mut auth.pool, true);
        }
        let mut fields = (0..).map(PoolField::Mirror);
        rule.mirrors.retain_mut(|it| {
            fields
                .next()
                .is_some_and(|field| resolve(field, &mut it.pool, false).is_ok())
        });
        if let Some(pages) = &mut rule.error_pages {
            pages
                .pool
                .take_if(|name| resolve(PoolField::ErrorPages, name, false).is_err());
        }
        let has_lost_all =
            !fails_shares && rule.pools.is_empty() && !route.rules[index].pools.is_empty();
        if let Some((cause, _)) = unusable
            .iter()
            .find(|(_, is_needed)| *is_needed || has_lost_all)
        {
            close(&mut rule, cause);
        }
        self.diagnostics
            .extend(unusable.into_iter().map(|(diagnostic, _)| diagnostic));
        rule
    }

    /// `rules` are the route's, in their order, or are all unavailable.
    pub(super) fn add_users(&mut self, rules: &mut [Rule], core: &CoreObjects) {
        let route = self.route;
        let mut room = MAX_USERS_SIZE;
        for (&index, secret) in &route.users {
            let Some(rule) = rules.get_mut(index) else {
                continue;
            };
            let Some(auth) = &mut rule.basic_auth else {
                continue;
            };
            let field = format_args!("spec.rules[{index}].basicAuth.secretRef.name");
            match credentials::find_users(core, route.namespace(), secret, &mut room) {
                Ok(users) => {
                    auth.users = users.hashes;
                    if let Some(problem) = users.problem {
                        self.report(field, Reason::UsersInvalid, problem);
                    }
                }
                Err(error) => {
                    let cause = self.diagnostic(field, error.reason, error.message);
                    close(rule, &cause);
                    self.diagnostics.push(cause);
                }
            }
        }
    }

    /// Returns the route's settings for client certificates, with their CAs.
    pub(super) fn find_client_certificates(
        &mut self,
        rules: &mut [Rule],
        core: &CoreObjects,
    ) -> Option<Box<ClientCertificates>> {
        let error = match credentials::find_client_certificates(core, self.route.client_auth()?) {
            Ok(found) => return Some(Box::new(found)),
            Err(error) => error,
        };
        let field = format_args!("spec.tls.clientCertificates.caRef.{}", error.field);
        let cause = self.diagnostic(field, error.reason, error.message);
        rules.iter_mut().for_each(|rule| close(rule, &cause));
        self.diagnostics.push(cause);
        None
    }
}
