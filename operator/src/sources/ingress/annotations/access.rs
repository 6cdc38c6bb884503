//! The annotations that decide who may pass. A bad value closes the Ingress.

use std::sync::Arc;

use rota_protocol::config::{
    AuthCache, BasicAuth, CacheDuration, ClientCertificateMode, ClientCertificates, ExternalAuth,
    HeaderRule, Satisfy, Template,
};
use rota_protocol::units::{Count, Timeout};

use super::{ALLOWLISTS, PREFIX, Reader, Url, snippet, values};
use crate::model::ClientAuth;
use crate::resources::{CaKind, CaRef, UsersFormat, UsersRef};

const DEFAULT_NO_AUTH_LOCATIONS: &str = "/.well-known/acme-challenge";
const DEFAULT_CACHE_STATUSES: [u32; 3] = [200, 202, 401];

impl Reader<'_> {
    pub(super) fn read_access(&mut self) {
        let allowlists = ALLOWLISTS.map(|name| self.required(name, values::ranges));
        self.result.allow_clients = allowlists.into_iter().flatten().next();
        self.policies.rule.deny_clients = self
            .required("denylist-source-range", values::ranges)
            .unwrap_or_default();
        if self.required("satisfy", values::one_of(["all", "any"])) == Some("any") {
            self.policies.rule.satisfy = Satisfy::Any;
        }
        self.read_basic_auth();
        self.read_external_auth();
        self.read_client_certificates();
        if self.policies.has_authentication() {
            let listed = self.settings.get("no-auth-locations");
            let listed = listed.map_or(DEFAULT_NO_AUTH_LOCATIONS, String::as_str);
            self.policies.no_auth_locations = values::items(listed).map(str::to_owned).collect();
        }
    }

    /// Refuses the Ingress if it has one of `names`, which have no effect without `needed`.
    pub(super) fn refuse_without(&mut self, needed: &str, names: &[&str]) {
        for name in names {
            if self.take(name).is_some_and(|value| value != "off") {
                self.result.refuse(
                    &self.field(name),
                    &format!("it restricts nothing without {needed}"),
                );
            }
        }
    }

    fn read_basic_auth(&mut self) {
        if !self.has("auth-type") {
            return self.refuse_without("auth-type", &["auth-secret"]);
        }
        if !self.has("auth-secret") {
            return self.refuse_without("auth-secret", &["auth-type"]);
        }
        self.required("auth-type", |kind| {
            (kind == "basic")
                .then_some(())
                .ok_or("is not basic, the only type that Rota has")
        });
        let format = match self.required(
            "auth-secret-type",
            values::one_of(["auth-file", "auth-map"]),
        ) {
            Some("auth-map") => UsersFormat::Map,
            _ => UsersFormat::File,
        };
        self.policies.users = self
            .object_name("auth-secret")
            .map(|name| UsersRef { name, format });
        self.policies.rule.basic_auth = Some(Box::new(BasicAuth {
            realm: self
                .optional("auth-realm", values::plain_text)
                .unwrap_or_default(),
            ..BasicAuth::default()
        }));
    }

    fn read_external_auth(&mut self) {
        let uses_global = self.optional("enable-global-auth", values::boolean) != Some(false);
        if !self.has("auth-url") && uses_global && self.setting("global-auth-url").is_some() {
            self.inherit_global_auth();
        }
        if !self.has("auth-url") {
            return self.refuse_without("auth-url", &["auth-signin"]);
        }
        let Some(url) = self.required("auth-url", Url::parse) else {
            return;
        };
        let mut request_headers = vec![
            HeaderRule::set("Host", url.host_header()),
            HeaderRule::set("X-Sent-From", "nginx-ingress-controller"),
        ];
        let redirect = self.required("auth-request-redirect", values::template);
        request_headers
            .extend(redirect.map(|value| HeaderRule::set("X-Auth-Request-Redirect", value)));
        let snippet = self
            .required("auth-snippet", snippet::parse)
            .unwrap_or_default();
        request_headers.extend(snippet.rules.request);
        self.policies.auth_headers = self.object_name("auth-proxy-set-headers");
        let response_headers = self.required("auth-response-headers", values::header_names);
        let auth = ExternalAuth {
            pool: String::new(),
            path: url.path.clone().unwrap_or_else(|| "/".into()),
            method: self.required("auth-method", values::header_name),
            request_headers,
            response_headers: response_headers.unwrap_or_default(),
            sign_in: self.read_sign_in(),
            always_set_cookie: self.is_on("auth-always-set-cookie"),
            cache: self.read_auth_cache(),
        };
        self.policies.rule.external_auth = Some(Box::new(auth));
        self.policies.auth_url = Some(url);
    }

    /// Adds the request's own URL as a parameter, unless the annotation has that parameter.
    fn read_sign_in(&mut self) -> Option<Template> {
        let Template(url) = self.required("auth-signin", values::template)?;
        let parameter = self.optional("auth-signin-redirect-param", values::header_name);
        let parameter = parameter.as_deref().unwrap_or("rd");
        let query = url.split_once('?').map(|(_, query)| query);
        let has_parameter = |pair: &str| {
            pair.split_once('=')
                .is_some_and(|(name, value)| name == parameter && !value.is_empty())
        };
        let separator = match query {
            Some(query) if query.split('&').any(has_parameter) => return Some(Template(url)),
            Some(_) => '&',
            None => '?',
        };
        Some(Template(format!(
            "{url}{separator}{parameter}=$scheme://$http_host$escaped_request_uri"
        )))
    }

    fn read_auth_cache(&mut self) -> Option<AuthCache> {
        let key = self.optional("auth-cache-key", values::template)?;
        // The default may be longer than what was meant, so a mistake means no cache.
        let durations = match self.has("auth-cache-duration") {
            true => Some(self.optional("auth-cache-duration", values::cache_durations)?),
            false => None,
        };
        let default = || CacheDuration {
            statuses: DEFAULT_CACHE_STATUSES.map(Count::new).into(),
            duration: Timeout::seconds(300),
        };
        Some(AuthCache {
            key,
            durations: durations.unwrap_or_else(|| vec![default()]),
        })
    }

    fn read_client_certificates(&mut self) {
        const SECRET: &str = "auth-tls-secret";
        if !self.has(SECRET) {
            return self.refuse_without(SECRET, &["auth-tls-verify-client", "auth-tls-match-cn"]);
        }
        let refusals = self.refusals;
        let modes = values::one_of(["on", "off", "optional", "optional_no_ca"]);
        let mode = match self.required("auth-tls-verify-client", modes) {
            Some("off") => return self.refuse_without("a certificate", &["auth-tls-match-cn"]),
            Some("optional") => ClientCertificateMode::Optional,
            Some("optional_no_ca") => ClientCertificateMode::Unverified,
            _ => ClientCertificateMode::Required,
        };
        let depth = self
            .optional("auth-tls-verify-depth", values::count)
            .filter(|depth| *depth > 0);
        let settings = ClientCertificates {
            ca: String::new(),
            crl: None,
            mode,
            max_intermediates: Count::new(depth.unwrap_or(1).min(8)),
            subject_regex: self.required("auth-tls-match-cn", values::search_regex),
            pass_certificate: self.is_on("auth-tls-pass-certificate-to-upstream"),
            error_page: self.optional("auth-tls-error-page", values::request_template),
        };
        match self
            .object_name(SECRET)
            .filter(|_| self.refusals == refusals)
        {
            Some(name) => {
                let ca = CaRef {
                    kind: CaKind::Secret,
                    name,
                    key: "ca.crt".into(),
                };
                let namespace = self.namespace.to_owned();
                self.policies.clients = Some(Arc::new(ClientAuth {
                    cas: vec![(namespace, ca)],
                    settings,
                }));
            }
            None => self.restrict_host(SECRET, format!("{PREFIX}{SECRET}")),
        }
    }
}
