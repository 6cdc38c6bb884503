//! The changes to a request on its way to a backend.

use std::net::IpAddr;
use std::sync::Arc;

use rota_http::RequestHead;
use rota_protocol::config::{self, HeaderEdits, HeaderRule};

use crate::exchange::Failure;
use crate::filter::Headers;
use crate::policy::header_rules::HeaderChanges;
use crate::policy::variables::Variables;
use crate::routing::PathRewrite;

pub struct Rewrite {
    path: Option<PathRewrite>,
    host: Option<String>,
    headers: HeaderEdits,
    header_rules: Vec<HeaderRule>,
    /// Whether `Authorization` has a password that is meant for the proxy alone.
    hides_password: bool,
}

impl Rewrite {
    /// Returns `None` if the rule changes nothing.
    pub fn of(rule: &config::Rule) -> Option<Arc<Self>> {
        let config::Rewrite {
            path,
            path_prefix,
            host,
        } = rule.rewrite.clone().unwrap_or_default();
        let mut from_service = rule
            .external_auth
            .iter()
            .flat_map(|auth| &auth.response_headers);
        let rewrite = Self {
            path: PathRewrite::new(path.as_deref(), path_prefix.as_deref(), &rule.r#match),
            host,
            headers: rule.request_headers.clone(),
            header_rules: rule
                .header_rules
                .as_ref()
                .map_or(Vec::new(), |it| it.request.clone()),
            hides_password: rule.basic_auth.is_some()
                && !from_service.any(|name| name.eq_ignore_ascii_case("authorization")),
        };
        let changes_nothing = rewrite.path.is_none()
            && rewrite.host.is_none()
            && rewrite.headers.is_empty()
            && rewrite.header_rules.is_empty()
            && !rewrite.hides_password;
        (!changes_nothing).then(|| Arc::new(rewrite))
    }

    pub fn apply(
        &self,
        request: &mut RequestHead,
        client: IpAddr,
        is_secure: bool,
    ) -> Result<(), Failure> {
        if let Some(path) = &self.path {
            request.set_target(&path.target_for(request)?);
        }
        let changes = HeaderChanges::new(
            &self.header_rules,
            &Variables::new(request, client, is_secure),
            None,
        );
        if self.hides_password {
            request.fields.remove("authorization");
        }
        if let Some(host) = &self.host {
            request.fields.remove("host");
            request.fields.push("Host", host.as_bytes());
        }
        Headers::of_mut(&mut request.fields).edit(&self.headers);
        changes.apply(&mut request.fields);
        Ok(())
    }
}
