//! Keeps one Gateway's Service as it should be.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Service;
use kube::Api;
use kube::api::{ListParams, PostParams};
use serde_json::Value;

use super::{Wanted, objects};
use crate::cluster::with_write_timeout;
use crate::fleet::applier::{self, Applier, RETRY_AFTER, refusal_message};
use crate::fleet::service;
use crate::resources::gateway_api::Fault;
use crate::resources::gateway_api::GatewayReason::{
    AddressNotAssigned, AddressNotUsable, NoResources, Pending,
};
use crate::resources::{FleetSpec, Problem, Reason};
use crate::rollout::controller_uid;

/// How long a refused Service is not asked for again, so that many of them hold up no other
/// Gateway.
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ServiceKeeper {
    applier: Applier,
    /// The outcome of the last check of the cluster IPs that the Gateway asks for.
    address_check: Option<(Vec<IpAddr>, Instant, Result<(), Fault>)>,
    /// The last time that the Service could not be made.
    refusal: Option<(Wanted, Instant, Fault)>,
}

impl ServiceKeeper {
    /// `live` is the Service as the watch shows it. Fails if the Gateway lacks the Service or the
    /// address that it asks for.
    pub async fn sync(
        &mut self,
        api: &Api<Service>,
        wanted: &Wanted,
        live: Option<&Service>,
    ) -> Result<(), Fault> {
        if let (None, Some((refused, time, fault))) = (live, &self.refusal)
            && refused == wanted
            && time.elapsed() < REFUSAL_PAUSE
        {
            return Err(fault.clone());
        }
        let result = self.try_sync(api, wanted, live).await;
        let fault = result.clone().err().filter(|it| it.reason == NoResources);
        self.refusal = fault.map(|fault| (wanted.clone(), Instant::now(), fault));
        result
    }

    async fn try_sync(
        &mut self,
        api: &Api<Service>,
        wanted: &Wanted,
        live: Option<&Service>,
    ) -> Result<(), Fault> {
        let Ok(fleet) = &wanted.fleet.spec else {
            // The Service stays as it is, as the fleet's own does.
            return live
                .map(drop)
                .ok_or_else(|| Pending.because("the fleet's spec cannot be read"));
        };
        let requested = wanted.gateway.addresses.clone().unwrap_or_default();
        if wanted.pod_ports.is_empty() {
            return Err(Pending.because("the fleet has no port for the Gateway"));
        }
        let mut live = live;
        let mut fields = (wanted.gateway.addresses.clone())
            .and_then(|_| objects::address_fields(&requested, fleet));
        if let Ok(asked) = &fields
            && asked.get("clusterIPs").is_some_and(|ips| {
                live.is_none_or(|it| objects::kept_address_fields(it)["clusterIPs"] != *ips)
            })
        {
            let desired = objects::service(wanted, fleet, asked);
            match (self.check_address(api, &requested, desired).await, live) {
                (Err(fault), _) => fields = Err(fault),
                // A cluster IP cannot change.
                (Ok(()), Some(old)) => {
                    applier::delete(api, old).await.map_err(to_fault)?;
                    live = None;
                }
                (Ok(()), None) => {}
            }
        }
        self.apply(api, wanted, fleet, fields, live).await?;
        check_addresses(&requested, live)
    }

    /// Without `fields` for its address, a Service is not made, and one that exists keeps its
    /// address.
    async fn apply(
        &mut self,
        api: &Api<Service>,
        wanted: &Wanted,
        fleet: &FleetSpec,
        fields: Result<Value, Fault>,
        live: Option<&Service>,
    ) -> Result<(), Fault> {
        let usable = fields
            .clone()
            .or_else(|fault| live.map(objects::kept_address_fields).ok_or(fault))?;
        if live.is_none() {
            check_name_is_free(api, wanted).await?;
        }
        let desired = objects::service(wanted, fleet, &usable);
        self.applier
            .apply(api, &desired, live)
            .await
            .map_err(to_fault)?;
        fields.map(drop)
    }

    /// Finds out by a dry run whether a new Service could have these cluster IPs.
    async fn check_address(
        &mut self,
        api: &Api<Service>,
        requested: &[IpAddr],
        mut desired: Value,
    ) -> Result<(), Fault> {
        if let Some((checked, time, result)) = &self.address_check
            && checked == requested
            && time.elapsed() < RETRY_AFTER
        {
            return result.clone();
        }
        desired["metadata"] = serde_json::json!({"generateName": "rota-check-"});
        let service =
            serde_json::from_value(desired).map_err(|error| Pending.because(error.to_string()))?;
        let dry_run = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let result = with_write_timeout(api.create(&dry_run, &service))
            .await
            .map(drop);
        let result = result.map_err(|error| match refusal_message(&error) {
            Some(why) => AddressNotUsable.because(why),
            None => Pending.because(format!("cannot check the address: {error}")),
        });
        self.address_check = Some((requested.to_vec(), Instant::now(), result.clone()));
        result
    }
}

/// The watch shows only Rota's Services. Another one with the same name must not be taken over.
async fn check_name_is_free(api: &Api<Service>, wanted: &Wanted) -> Result<(), Fault> {
    let origin = &wanted.gateway.origin;
    let name = objects::service_name(&origin.key.name);
    let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
    let found = with_write_timeout(api.list(&by_name)).await;
    let found = found
        .map_err(|error| Pending.because(format!("cannot look for the Service {name}: {error}")))?;
    if found
        .iter()
        .all(|service| controller_uid(&service.metadata) == origin.uid)
    {
        return Ok(());
    }
    Err(NoResources.because(format!(
        "the Service {name} exists and is not this Gateway's: rename one of the two"
    )))
}

fn check_addresses(requested: &[IpAddr], live: Option<&Service>) -> Result<(), Fault> {
    let addresses = live.map(service::addresses).unwrap_or_default();
    if addresses.is_empty() {
        return Err(AddressNotAssigned.because("the Gateway's Service has no address yet"));
    }
    match requested
        .iter()
        .find(|ip| !addresses.contains(&ip.to_string()))
    {
        Some(ip) => Err(AddressNotUsable.because(format!(
            "the Gateway's Service has {}, not {ip}",
            addresses.join(", ")
        ))),
        None => Ok(()),
    }
}

pub fn to_fault(problem: Problem) -> Fault {
    let reason = if problem.reason == Reason::Retrying {
        Pending
    } else {
        NoResources
    };
    reason.because(problem.message)
}
