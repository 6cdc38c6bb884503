//! `kubectl rota explain`: asks a worker what its route table would do with a request.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hyper::StatusCode;
use kube::api::{DeleteParams, PostParams};
use kube::runtime::wait::await_condition;
use kube::{Api, ResourceExt};
use rota_protocol::client::Client;
use rota_protocol::inspect::{ExplainRequest, Explanation, Outcome, PoolShare};
use serde_json::json;
use tokio::time::timeout;

use super::output::{count_of, labelled, print, print_as};
use super::port_forward::QueryError;
use super::{Forbidden, Plugin, api_error, without_kind};
use crate::resources::gateway_api::port_name;
use crate::resources::{Key, QuerySpec, QueryStatus, RouteQuery, listener_for, scheme_and_port};

const OPERATOR_TIMEOUT: Duration = Duration::from_secs(30);

impl Plugin {
    pub async fn explain(
        &self,
        fleet: &str,
        mut request: ExplainRequest,
        node: Option<String>,
    ) -> Result<()> {
        request.url = with_scheme(&request.url);
        let (node, explanation) = match self.ask_pod(fleet, request.clone(), &node).await {
            Err(error) if is_forbidden(&error) && node.is_none() => {
                self.ask_operator(fleet, request).await?
            }
            result => result.map(|(node, explanation)| (node, Some(explanation)))?,
        };
        match (self.format, explanation) {
            (Some(format), explanation) => {
                let mut value = json!(explanation);
                value["node"] = json!(node);
                print_as(&value, format)
            }
            (None, Some(explanation)) => print(describe(&node, &explanation)),
            (None, None) => print([format!(
                "No rule in the namespace {} gets this request. The status of its routes, and the \
                 Events of its Ingresses, say if one is not served.",
                self.user_namespace()
            )]),
        }
    }

    /// Returns the name of the listener for the port of `gateway` that `url` leads to.
    pub fn gateway_port(&self, gateway: &str, url: &str) -> Result<String> {
        let (_, port) =
            scheme_and_port(&with_scheme(url)).with_context(|| format!("{url:?} is not a URL"))?;
        let (namespace, name) = gateway
            .split_once('/')
            .unwrap_or((self.user_namespace(), gateway));
        Ok(port_name(&Key::new(namespace, name), port))
    }

    async fn ask_pod(
        &self,
        fleet: &str,
        mut request: ExplainRequest,
        node: &Option<String>,
    ) -> Result<(String, Explanation)> {
        let fleet = self.fleet(fleet).await?;
        request.listener = request
            .listener
            .or_else(|| listener_for(&request.url, &fleet.spec.listeners));
        let pods = self.pods(&fleet.name_any(), node.as_slice()).await?;
        let request = &request;
        let query = |mut client: Client| async move { client.explain(request).await };
        let (pod, explanation) = self.query_any(&pods, query).await?;
        Ok((pod.info.node.clone(), explanation))
    }

    /// Asks through a RouteQuery, which explains only the rules of the user's namespace.
    async fn ask_operator(
        &self,
        fleet: &str,
        request: ExplainRequest,
    ) -> Result<(String, Option<Explanation>)> {
        let spec = QuerySpec {
            fleet: without_kind(fleet)?.into(),
            url: request.url,
            method: request.method,
            headers: request.headers,
            listener: request.listener,
            client: request.client,
        };
        let status = self.run_query(spec).await?;
        if let Some(error) = status.error {
            bail!(error);
        }
        let explanation = status.explanation.map(|json| serde_json::from_str(&json));
        Ok((status.node, explanation.transpose()?))
    }

    async fn run_query(&self, spec: QuerySpec) -> Result<QueryStatus> {
        let namespace = self.user_namespace();
        let api = Api::<RouteQuery>::namespaced(self.client.clone(), namespace);
        let mut query = RouteQuery::new("", spec);
        query.metadata.name = None;
        query.metadata.generate_name = Some("explain-".into());
        let created = api.create(&PostParams::default(), &query).await;
        let name = created
            .map_err(api_error)
            .with_context(|| {
                format!(
                    "that takes the Role rota-inspect in the operator's namespace, or the right to \
                 edit routes in {namespace}; name another namespace with -n"
                )
            })?
            .name_any();

        let has_response = |query: Option<&RouteQuery>| {
            let status = query.and_then(|query| query.status.as_ref());
            status.is_some_and(|status| status.observed_generation > 0)
        };
        let waited = timeout(
            OPERATOR_TIMEOUT,
            await_condition(api.clone(), &name, has_response),
        )
        .await;
        let _ = api.delete(&name, &DeleteParams::default()).await;
        let query = waited.ok().transpose()?.flatten();
        query
            .and_then(|query| query.status)
            .with_context(|| format!("no operator has responded within {OPERATOR_TIMEOUT:?}"))
    }
}

/// Adds `http://` to a URL that has no scheme.
pub fn with_scheme(url: &str) -> String {
    let has_scheme = url
        .split_once("://")
        .is_some_and(|(before, _)| !before.contains(['/', '?']));
    if has_scheme {
        url.to_owned()
    } else {
        format!("http://{url}")
    }
}

fn is_forbidden(error: &anyhow::Error) -> bool {
    error.is::<Forbidden>() || matches!(error.downcast_ref(), Some(QueryError::Forbidden { .. }))
}

pub fn describe(node: &str, explanation: &Explanation) -> Vec<String> {
    let Explanation {
        listener,
        client,
        matched,
        outcome,
    } = explanation;
    let mut fields = vec![
        ("Node", node.to_owned()),
        ("Listener", listener.clone()),
        ("Client", client.to_string()),
    ];
    if let Some(matched) = matched {
        fields.extend([
            ("Route", matched.route.clone()),
            ("Rule", format!("spec.rules[{}]", matched.rule)),
        ]);
    }
    match outcome {
        Outcome::Forward {
            pools,
            host,
            target,
        } => {
            fields.extend(pools.iter().map(|pool| ("Pool", describe_pool(pool))));
            let unresolved = percent(1.0 - pools.iter().map(|pool| pool.share).sum::<f64>());
            if unresolved > 0.0 {
                let text = format!("none for {unresolved}% of requests: the answer is 500");
                fields.push(("Pool", text));
            }
            fields.extend([("Host", host.clone()), ("Path", target.clone())]);
        }
        Outcome::Egress { destination } => {
            fields.push((
                "Destination",
                format!("{destination}, if the listener allows its addresses"),
            ));
        }
        Outcome::LocalResponse {
            status,
            location,
            cause,
        } => fields.extend([
            (
                "Answer",
                StatusCode::from_u16(*status)
                    .map_or(status.to_string(), |status| status.to_string()),
            ),
            ("Location", location.clone().unwrap_or_default()),
            ("Because", cause.clone().unwrap_or_default()),
        ]),
    }
    labelled(fields)
}

fn percent(share: f64) -> f64 {
    (share * 1e4).round() / 1e2
}

fn describe_pool(pool: &PoolShare) -> String {
    let PoolShare {
        name,
        share,
        endpoints,
    } = pool;
    let share = if *share < 1.0 {
        format!(" for {}% of requests", percent(*share))
    } else {
        String::new()
    };
    match endpoints {
        0 => format!("{name}{share}, with no usable endpoint: the answer is 503"),
        _ => format!(
            "{name}{share}, with {}",
            count_of(*endpoints, "usable endpoint")
        ),
    }
}
