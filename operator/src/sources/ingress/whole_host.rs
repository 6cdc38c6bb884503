//! The annotations that ingress-nginx applies to a whole host, whichever of its Ingresses has them.

use std::sync::Arc;

use super::annotations::{Policies, Snippet};
use super::host::IngressRef;
use super::policies;
use super::spec::toggle_www;
use crate::model::{ClientAuth, CoreObjects};
use crate::resources::{Problem, Reason};

pub struct WholeHost<'a> {
    /// Empty for any host.
    pub name: &'a str,
    /// The host's name and its aliases. Empty for any host.
    pub names: Arc<[String]>,
    pub clients: Option<Arc<ClientAuth>>,
    pub snippet: Option<&'a Snippet>,
    /// The Ingress that redirects the host's other name to it, and that name.
    pub www_redirect: Option<(IngressRef<'a>, String)>,
    /// The Ingresses that restrict access to the whole host in a way that Rota cannot.
    restricting: Vec<IngressRef<'a>>,
    /// Whether one of its Ingresses asks for a password or an auth service.
    has_authentication: bool,
}

impl<'a> WholeHost<'a> {
    /// `ingresses` are the host's, oldest first, and the oldest with an annotation decides.
    /// `is_taken` tells whether some Ingress has a host.
    pub fn new(
        name: &'a str,
        ingresses: &[IngressRef<'a>],
        is_taken: impl Fn(&str) -> bool,
    ) -> Self {
        let primaries = ingresses
            .iter()
            .copied()
            .filter(|ingress| !ingress.is_canary());
        let policies = || {
            primaries
                .clone()
                .filter_map(|it| it.spec.annotations.policies.as_deref())
        };
        let mut aliases = primaries
            .clone()
            .map(|ingress| &ingress.spec.annotations.routing.aliases);
        let aliases = aliases
            .find(|aliases| !aliases.is_empty())
            .into_iter()
            .flatten();
        let mut names = Vec::new();
        if !name.is_empty() {
            names.extend(aliases.filter(|alias| !is_taken(alias)).cloned());
            names.sort_unstable();
            names.dedup();
            names.insert(0, name.to_owned());
        }
        let other_name = toggle_www(name);
        let has_other_name = !name.is_empty()
            && !name.starts_with('*')
            && !is_taken(&other_name)
            && !names.contains(&other_name);
        let redirecting = primaries
            .clone()
            .find(|it| has_other_name && it.spec.annotations.routing.redirects_www);
        let mut restricting = ingresses.to_vec();
        restricting.retain(|ingress| !ingress.spec.annotations.host_restrictions.is_empty());
        Self {
            name,
            names: names.into(),
            clients: policies().find_map(|it| it.clients.clone()),
            snippet: policies()
                .map(|it| &it.server_snippet)
                .find(|it| **it != Snippet::default()),
            www_redirect: redirecting.map(|ingress| (ingress, other_name)),
            restricting,
            has_authentication: policies().any(Policies::has_authentication),
        }
    }

    /// Returns why an Ingress is not served on the host.
    pub fn refusal(
        &self,
        ingress: IngressRef,
        has_regexes: bool,
        core: &CoreObjects,
    ) -> Option<Problem> {
        let spec = ingress.spec;
        if let Some(problem) = spec.annotations.refusal() {
            return Some(problem.clone());
        }
        let bad_regex = || {
            spec.paths_on(self.name)
                .find_map(|path| path.groups.clone().err())
        };
        let why = self
            .restriction_of(ingress)
            .or_else(|| self.passthrough_problem(ingress).map(str::to_owned))
            .or_else(|| self.certificate_conflict(ingress))
            .or_else(|| policies::problem(ingress, self.name, core))
            .or_else(|| bad_regex().filter(|_| has_regexes))?;
        let host = if self.name.is_empty() {
            "rules without a host"
        } else {
            self.name
        };
        let message = format!("spec.rules: {why}, so the Ingress is not served for {host}");
        Some(Problem::new(Reason::NotServed, message))
    }

    fn restriction_of(&self, ingress: IngressRef) -> Option<String> {
        let backend = &ingress.spec.annotations.backend;
        let lacks_secret = backend.has_tls && backend.tls.secret.is_none();
        self.restricting.iter().find_map(|other| {
            let mut restrictions = other.spec.annotations.host_restrictions.iter();
            let restriction = restrictions.find(|it| !it.is_for_tls_backends || lacks_secret)?;
            Some(format!(
                "the Ingress {} has {}, which restricts access to the whole host",
                other.key, restriction.annotation
            ))
        })
    }

    /// Refuses an Ingress whose client certificate settings differ from the host's. ingress-nginx
    /// would ignore them, though they may be stricter.
    fn certificate_conflict(&self, ingress: IngressRef) -> Option<String> {
        let own = ingress
            .spec
            .annotations
            .policies
            .as_ref()?
            .clients
            .as_deref()?;
        let used = self.clients.as_deref()?;
        let is_same = (&own.cas, own.settings.mode, &own.settings.subject_regex)
            == (&used.cas, used.settings.mode, &used.settings.subject_regex);
        let why = "an older Ingress asks for other client certificates on the whole host";
        (!is_same).then(|| why.to_owned())
    }

    fn passthrough_problem(&self, ingress: IngressRef) -> Option<&'static str> {
        let annotations = &ingress.spec.annotations;
        if !annotations.routing.is_passthrough {
            None
        } else if self.name.is_empty() {
            Some("ssl-passthrough needs a host")
        } else if self.clients.is_some() || self.has_authentication {
            Some("with ssl-passthrough, the proxy cannot authenticate anybody on this host")
        } else {
            None
        }
    }
}
