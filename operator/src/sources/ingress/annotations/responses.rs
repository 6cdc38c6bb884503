//! The annotations for headers, error pages, mirrors and traces.

use rota_protocol::config::{
    ErrorPages, HeaderRule, Mirror, Replacement, ResponseRewrite, RuleTracing,
};

use super::{PREFIX, Reader, Url, quote, snippet, values};
use crate::resources::Reason;

impl Reader<'_> {
    pub(super) fn read_headers(&mut self) {
        const SERVER: &str = "server-snippet";
        self.policies.snippet = self
            .required("configuration-snippet", snippet::parse)
            .unwrap_or_default();
        if self.setting("location-snippet").is_some() {
            self.inherit("location-snippet", "location-snippet");
            let of_fleet = self.required("location-snippet", snippet::parse);
            self.policies.snippet.extend(of_fleet.unwrap_or_default());
        }
        if self.has(SERVER) {
            match self.required(SERVER, snippet::parse) {
                Some(mut snippet) => {
                    // Each location has its own proxy_set_header, and so inherits none.
                    snippet.rules.request.clear();
                    self.policies.server_snippet = snippet;
                }
                None => self.restrict_host(SERVER, format!("{PREFIX}{SERVER}")),
            }
        }
        self.policies.custom_headers = self.object_name("custom-headers");
    }

    pub(super) fn read_response_rewrite(&mut self) {
        let [cookie_domain, cookie_path] = ["proxy-cookie-domain", "proxy-cookie-path"]
            .map(|name| self.optional(name, values::cookie_replacement).flatten());
        let rewrite = ResponseRewrite {
            location: self.read_proxy_redirect(),
            cookie_domain,
            cookie_path,
        };
        self.policies.rule.response_rewrite =
            (rewrite != ResponseRewrite::default()).then(|| Box::new(rewrite));
    }

    /// `default` replaces nginx's own name for the backend, which no backend uses.
    fn read_proxy_redirect(&mut self) -> Option<Replacement> {
        let from = self
            .take("proxy-redirect-from")
            .filter(|it| !matches!(*it, "off" | "default"))?;
        let to = self.take("proxy-redirect-to").filter(|it| *it != "off")?;
        let message = |why| format!("{} {why}, so it has no effect", quote(from));
        values::replacement(from, to)
            .map_err(|why| {
                self.warn(
                    Reason::InvalidAnnotation,
                    "proxy-redirect-from",
                    &message(why),
                )
            })
            .ok()
    }

    pub(super) fn read_error_pages(&mut self) {
        self.policies.default_backend = self.optional("default-backend", values::service_name);
        let Some(statuses) = self.optional("custom-http-errors", values::error_statuses) else {
            return;
        };
        let headers = [
            ("X-Namespace", "$namespace"),
            ("X-Ingress-Name", "$ingress_name"),
            ("X-Service-Name", "$service_name"),
            ("X-Service-Port", "$service_port"),
        ];
        self.policies.rule.error_pages = Some(Box::new(ErrorPages {
            statuses,
            pool: None,
            request_headers: headers
                .map(|(name, value)| HeaderRule::set(name, value))
                .into(),
            only_own_errors: self.is_on("disable-proxy-intercept-errors"),
        }));
    }

    pub(super) fn read_mirror(&mut self) {
        let Some(url) = self.optional("mirror-target", Url::parse_fixed) else {
            return;
        };
        let host = self.optional("mirror-host", values::host);
        self.policies.rule.mirrors = vec![Mirror {
            pool: String::new(),
            path: url.path.clone(),
            request_headers: vec![HeaderRule::set(
                "Host",
                host.as_deref().map_or(url.host_header(), Into::into),
            )],
            fraction: None,
            skip_body: self.optional("mirror-request-body", values::on_or_off) == Some(false),
        }];
        self.policies.mirror_url = Some(url);
    }

    pub(super) fn read_tracing(&mut self) {
        let tracing = RuleTracing {
            enabled: self.optional("enable-opentelemetry", values::boolean),
            trust_incoming: self.optional("opentelemetry-trust-incoming-span", values::boolean),
            span_name: self.optional("opentelemetry-operation-name", values::template),
        };
        self.policies.rule.tracing = (tracing != RuleTracing::default()).then(|| Box::new(tracing));
    }
}
