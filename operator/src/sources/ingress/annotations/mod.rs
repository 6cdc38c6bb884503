//! Reads ingress-nginx's annotations. `catalog` lists them all, and `values` parses their values.
//! What no reader takes goes to `leftovers`.

mod access;
mod backend;
mod catalog;
mod leftovers;
mod reader;
mod responses;
mod snippet;
mod traffic;
mod url;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_protocol::config::{Cidr, MaxBodySize, Rule};

pub use self::backend::BackendSettings;
pub use self::catalog::annotation_table;
pub use self::leftovers::HostRestriction;
use self::reader::{Reader, quote};
pub use self::snippet::Snippet;
pub use self::url::Url;
pub use self::values::{REQUEST_URI, is_url, size, template};
use crate::model::ClientAuth;
use crate::resources::{CaKind, Problem, Reason, UsersRef};

pub const PREFIX: &str = "nginx.ingress.kubernetes.io/";
/// Each problem becomes an Event.
const MAX_PROBLEMS: usize = 32;
/// nginx's default limit, which applies when `proxy-body-size` is invalid.
const FALLBACK_BODY_SIZE: MaxBodySize = MaxBodySize::new(1 << 20);
/// Two names for one annotation. The first wins.
const ALLOWLISTS: [&str; 2] = ["allowlist-source-range", "whitelist-source-range"];

#[derive(Clone, Default, PartialEq)]
pub struct Annotations {
    pub routing: Routing,
    pub backend: BackendSettings,
    pub no_ssl_redirect: bool,
    pub force_ssl_redirect: bool,
    pub max_body_size: Option<MaxBodySize>,
    pub skip_access_log: bool,
    pub allow_clients: Option<Vec<Cidr>>,
    /// `None` for the many Ingresses that have none.
    pub policies: Option<Box<Policies>>,
    pub canary: Option<Box<Canary>>,
    pub host_restrictions: Vec<HostRestriction>,
    pub problems: Vec<Problem>,
    /// The names of the annotations that Rota ignores without a change in behaviour.
    pub harmless: Vec<String>,
    /// Values that Rota honours and ingress-nginx does not, for the migration check.
    pub differences: Vec<String>,
}

/// The annotations that change where a request goes.
#[derive(Clone, Default, PartialEq)]
pub struct Routing {
    pub use_regex: bool,
    pub rewrite_target: Option<String>,
    pub forwarded_prefix: Option<String>,
    pub redirect: Option<Redirect>,
    pub app_root: Option<String>,
    pub aliases: Vec<String>,
    pub redirects_www: bool,
    pub is_passthrough: bool,
}

/// The policies of an Ingress's rules, and what they still need from other objects.
#[derive(Clone, Default, PartialEq)]
pub struct Policies {
    /// Has only policies. They name no pool yet, and may have variables such as `$service_name`.
    pub rule: Rule,
    pub users: Option<UsersRef>,
    pub auth_url: Option<Url>,
    /// The starts of the paths that need no authentication.
    pub no_auth_locations: Vec<String>,
    pub clients: Option<Arc<ClientAuth>>,
    pub snippet: Snippet,
    pub server_snippet: Snippet,
    /// The names of ConfigMaps with headers: for the auth service, and for the client.
    pub auth_headers: Option<String>,
    pub custom_headers: Option<String>,
    /// The name of a Service.
    pub default_backend: Option<String>,
    pub mirror_url: Option<Url>,
}

#[derive(Clone, PartialEq)]
pub struct Redirect {
    pub status: u32,
    pub url: String,
}

#[derive(Clone, PartialEq)]
pub struct Canary {
    pub weight: u32,
    pub total: u32,
    pub header: Option<String>,
    pub header_value: Option<String>,
    /// A regex for the header's whole value.
    pub header_pattern: Option<String>,
    pub cookie: Option<String>,
    /// Whether a client with an affinity cookie stays with the canary, or away from it.
    pub is_sticky: bool,
}

impl Policies {
    pub fn has_authentication(&self) -> bool {
        self.rule.basic_auth.is_some() || self.rule.external_auth.is_some()
    }
}

impl Annotations {
    /// Reads the annotations of an Ingress in `namespace`. `settings` are those of its fleet.
    pub fn read(
        all: &BTreeMap<String, String>,
        namespace: &str,
        settings: &BTreeMap<String, String>,
    ) -> Self {
        let mut reader = Reader::new(all, namespace, settings);
        reader.refuse_other_prefixes(all);
        reader.inherit_defaults();
        reader.read_routing();
        reader.read_client_side();
        reader.read_access();
        reader.read_limits();
        reader.read_cors();
        reader.read_affinity();
        reader.read_headers();
        reader.read_response_rewrite();
        reader.read_error_pages();
        reader.read_mirror();
        reader.read_tracing();
        reader.read_backend();
        reader.read_canary();
        reader.classify_unread();
        let Reader {
            mut result,
            policies,
            ..
        } = reader;
        result.policies = (policies != Policies::default()).then(|| Box::new(policies));
        result
    }

    /// Whether [`Self::read`] may look at an annotation of this name.
    pub fn may_concern(annotation: &str) -> bool {
        annotation.starts_with(PREFIX)
            || annotation
                .rsplit('/')
                .next()
                .is_some_and(leftovers::may_restrict_access)
    }

    /// Lists the Secrets and ConfigMaps that the annotations name.
    pub fn named_objects(&self) -> impl Iterator<Item = (CaKind, &String)> {
        let policies = self.policies.as_deref();
        let secrets = [
            self.backend.tls.secret.as_ref(),
            policies.and_then(|it| Some(&it.users.as_ref()?.name)),
            policies.and_then(|it| Some(&it.clients.as_ref()?.cas.first()?.1.name)),
        ];
        let maps = policies
            .into_iter()
            .flat_map(|it| it.auth_headers.iter().chain(&it.custom_headers));
        let secrets = secrets
            .into_iter()
            .flatten()
            .map(|name| (CaKind::Secret, name));
        secrets.chain(maps.map(|name| (CaKind::ConfigMap, name)))
    }

    /// Records that the Ingress is not served because of `field`.
    pub fn refuse(&mut self, field: &str, why: &str) {
        self.problems.truncate(MAX_PROBLEMS - 1);
        let message = format!("{field}: {why}, so the Ingress is not served");
        self.problems
            .insert(0, Problem::new(Reason::NotServed, message));
    }

    /// Returns why the Ingress is not served, if it is not.
    pub fn refusal(&self) -> Option<&Problem> {
        self.problems
            .first()
            .filter(|problem| problem.reason == Reason::NotServed)
    }
}

impl Reader<'_> {
    fn read_routing(&mut self) {
        let redirects = [
            ("temporal-redirect", 302, 307),
            ("permanent-redirect", 301, 308),
        ];
        let redirects = redirects.map(|(name, default, highest)| {
            let status = self.optional(&format!("{name}-code"), values::redirect_status);
            let status = status
                .filter(|status| *status <= highest)
                .unwrap_or(default);
            self.required(name, values::location)
                .map(|url| Redirect { status, url })
        });
        let forwarded_prefix = self.without_variables("x-forwarded-prefix", values::plain_text);
        let app_root = self.without_variables("app-root", values::absolute_path);
        self.result.routing = Routing {
            use_regex: self.required("use-regex", values::boolean) == Some(true),
            rewrite_target: self.required("rewrite-target", values::target),
            forwarded_prefix,
            redirect: redirects.into_iter().flatten().next(),
            app_root,
            aliases: self
                .optional("server-alias", values::host_names)
                .unwrap_or_default(),
            redirects_www: self.is_on("from-to-www-redirect"),
            is_passthrough: self.required("ssl-passthrough", values::boolean) == Some(true),
        };
    }

    fn read_client_side(&mut self) {
        self.result.no_ssl_redirect = self.optional("ssl-redirect", values::boolean) == Some(false);
        self.result.force_ssl_redirect =
            self.required("force-ssl-redirect", values::boolean) == Some(true);
        self.result.skip_access_log =
            self.optional("enable-access-log", values::boolean) == Some(false);
        if let Some(value) = self.take("proxy-body-size") {
            self.result.max_body_size = Some(size(value).unwrap_or_else(|why| {
                let message = format!("{} {why}, so the limit is 1 MiB", quote(value));
                self.warn(Reason::InvalidAnnotation, "proxy-body-size", &message);
                FALLBACK_BODY_SIZE
            }));
        }
    }

    fn read_canary(&mut self) {
        let is_set = self.unread.contains_key("canary");
        // An invalid value counts as true: what may be a canary must never take all the traffic.
        if !self.required("canary", values::boolean).unwrap_or(is_set) {
            return;
        }
        let total = self
            .required("canary-weight-total", values::count)
            .unwrap_or(0)
            .max(100);
        let weight = self
            .required("canary-weight", values::count)
            .unwrap_or(0)
            .min(total);
        let header = self.required("canary-by-header", values::header_name);
        let header_value = self.required("canary-by-header-value", values::plain_text);
        let behaviors = values::one_of(["sticky", "legacy"]);
        self.result.canary = Some(Box::new(Canary {
            weight,
            total,
            header,
            header_value,
            header_pattern: self.required("canary-by-header-pattern", values::search_regex),
            cookie: self.required("canary-by-cookie", values::header_name),
            is_sticky: self.optional("affinity-canary-behavior", behaviors) != Some("legacy"),
        }));
    }
}
