//! The status of a Gateway or a ListenerSet.

use std::net::IpAddr;

use rota_protocol::config::ListenerProtocol;
use serde_json::{Value, json};

use super::conditions::{CERTIFICATE_VALID, CONFLICTED, INSECURE_VALIDATION, OVERLAPPING_TLS};
use super::{StatusReport, Verdict, combine};
use crate::model::{Exposure, ObjectId, Results};
use crate::resources::Reason;
use crate::resources::gateway_api::GatewayReason::*;
use crate::resources::gateway_api::{Fault, GROUP};
use crate::sources::gateway::GatewaySource;
use crate::sources::gateway::attach::covers;
use crate::sources::gateway::listener::Listener;
use crate::sources::gateway::parents::Parent;

impl GatewaySource {
    pub(super) fn gateway_report(
        &self,
        id: &ObjectId,
        results: &impl Results,
    ) -> Option<StatusReport> {
        let parent = self.parents.all.get(id)?;
        let object = self.objects.gateways.get(&id.1)?;
        let gateway = self.parents.gateways.get(&id.1);
        let sets = Vec::from_iter(
            self.parents
                .sets_of(&id.1)
                .filter(|set| set.has_working_listener()),
        );
        let mut report = StatusReport::new(object);
        let mut conditions = report.conditions(&report.current);

        let invalid = invalid_listeners(parent, |listener| listener.rejection.is_some());
        let is_all_invalid =
            sets.is_empty() && parent.listeners.iter().all(|it| it.rejection.is_some());
        let accepted = (parent.gateway.clone().map(drop))
            .and_then(|()| gateway.map_or(Ok(()), |it| it.addresses.clone().map(drop)))
            .and_then(|()| {
                invalid
                    .clone()
                    .filter(|_| is_all_invalid)
                    .map_or(Ok(()), Err)
            });
        match (&accepted, invalid) {
            (Ok(()), Some(fault)) => conditions.set("Accepted", true, fault.reason, &fault.message),
            _ => conditions.add(Accepted, accepted.clone()),
        }
        let programmed = if accepted.is_err() {
            Err(Invalid.because("the Gateway is not accepted"))
        } else if sets.is_empty() && !parent.has_working_listener() {
            Err(Invalid.because("no listener can be served"))
        } else {
            self.check_ports(
                parent,
                gateway.iter().flat_map(|it| it.ports.keys().copied()),
            )
        };
        conditions.add(Programmed, programmed);
        let unresolved = invalid_listeners(parent, |listener| !listener.unresolved.is_empty());
        let certificate = parent
            .gateway
            .iter()
            .find_map(|it| it.client_certificate.clone().err());
        let unresolved =
            certificate.or(unresolved.map(|it| ListenersNotResolved.because(it.message)));
        conditions.add(ResolvedRefs, unresolved.map_or(Ok(()), Err));
        if object
            .spec
            .tls
            .frontend
            .validations()
            .any(|it| it.is_insecure())
        {
            let message = "clients need no trusted certificate";
            conditions.set(INSECURE_VALIDATION, true, ConfigurationChanged, message);
        }

        let describe = |address: &String| {
            let r#type = if address.parse::<IpAddr>().is_ok() {
                "IPAddress"
            } else {
                "Hostname"
            };
            json!({"type": r#type, "value": address})
        };
        let addresses = self
            .exposure_of(parent)
            .into_iter()
            .flat_map(|it| &it.addresses);
        report.status = json!({
            "addresses": addresses.take(16).map(describe).collect::<Value>(),
            "attachedListenerSets": sets.len(),
            "conditions": report.finish(conditions),
            "listeners": self.listener_statuses(parent, &mut report, results),
        });
        Some(report)
    }

    pub(super) fn listener_set_report(
        &self,
        id: &ObjectId,
        results: &impl Results,
    ) -> Option<StatusReport> {
        let parent = self.parents.all.get(id)?;
        let mut report = StatusReport::new(self.objects.listener_sets.get(&id.1)?);
        let mut conditions = report.conditions(&report.current);
        let invalid = invalid_listeners(parent, |listener| listener.fault().is_some());
        let is_all_invalid = !parent.has_working_listener();
        let accepted = (parent.gateway.clone().map(drop)).and_then(|()| {
            invalid
                .clone()
                .filter(|_| is_all_invalid)
                .map_or(Ok(()), Err)
        });
        let mut ports = parent
            .listeners
            .iter()
            .filter(|it| it.fault().is_none())
            .map(|it| it.port);
        let programmed = accepted
            .clone()
            .and_then(|()| self.check_ports(parent, &mut ports));
        conditions.add(Accepted, accepted);
        conditions.add(Programmed, programmed);
        report.status = json!({
            "conditions": report.finish(conditions),
            "listeners": self.listener_statuses(parent, &mut report, results),
        });
        Some(report)
    }

    /// Returns the state of the Service of a parent's Gateway, once that is known for its present
    /// spec.
    fn exposure_of(&self, parent: &Parent) -> Option<&Exposure> {
        let key = &parent.gateway.as_ref().ok()?.key;
        let exposure = self.objects.exposures.get(key)?;
        (self.parents.gateways.get(key) == Some(&exposure.gateway)).then_some(exposure)
    }

    /// Checks that clients can reach these ports of a parent's Gateway.
    fn check_ports(&self, parent: &Parent, mut ports: impl Iterator<Item = u16>) -> Verdict {
        let exposure = self.exposure_of(parent);
        let exposure =
            exposure.ok_or_else(|| Pending.because("waiting for the Gateway's Service"))?;
        exposure.fault.clone().map_or(Ok(()), Err)?;
        match ports.find(|port| !exposure.open_ports.contains(port)) {
            Some(port) => Err(Pending.because(format!(
                "no ready pod of the fleet serves the port {port} yet; if this lasts, see the \
                 fleet's status and its pods' logs"
            ))),
            None => Ok(()),
        }
    }

    fn listener_statuses(
        &self,
        parent: &Parent,
        report: &mut StatusReport,
        results: &impl Results,
    ) -> Value {
        report.is_premature = parent.gateway.is_ok() && self.exposure_of(parent).is_none();
        let statuses = parent.listeners.iter();
        statuses
            .map(|listener| self.listener_status(parent, listener, report, results))
            .collect()
    }

    fn listener_status(
        &self,
        parent: &Parent,
        listener: &Listener,
        report: &mut StatusReport,
        results: &impl Results,
    ) -> Value {
        let name = &listener.name;
        let mut current = report.current["listeners"].as_array().into_iter().flatten();
        let mut conditions = report.conditions(
            current
                .find(|it| it["name"] == **name)
                .unwrap_or(&Value::Null),
        );
        let own = |fault: Fault| fault.at(format_args!("spec.listeners[{name}]"));
        let diagnostics = listener
            .route_keys(&parent.origin)
            .filter_map(|key| results.route(&key));
        let diagnostics = Vec::from_iter(diagnostics.flat_map(|result| &result.diagnostics));
        let with_reason = |reasons: &[Reason]| {
            diagnostics
                .iter()
                .find(|it| reasons.contains(&it.reason))
                .copied()
        };

        conditions.add(
            Accepted,
            listener.rejection.clone().map_or(Ok(()), Err).map_err(own),
        );
        match listener
            .rejection
            .as_ref()
            .filter(|it| matches!(it.reason, HostnameConflict | ProtocolConflict))
        {
            Some(fault) => conditions.set(CONFLICTED, true, fault.reason, &fault.message),
            None => conditions.set(CONFLICTED, false, NoConflicts, ""),
        }
        let left_out = with_reason(&[Reason::NamespaceTooLarge, Reason::CaInvalid]);
        let programmed = match listener
            .fault()
            .or(left_out.map(|it| Invalid.because(&it.message)))
        {
            Some(fault) => Err(own(fault)),
            None => self.check_ports(parent, [listener.port].into_iter()),
        };
        conditions.add(Programmed, programmed);
        conditions.add(ResolvedRefs, combine(&listener.unresolved).map_err(own));
        if let Some(other) = overlapping_hostname(listener) {
            let message = format!(
                "{other} is on the same port, so a client that reuses a connection may get a 421"
            );
            conditions.set(OVERLAPPING_TLS, true, OverlappingHostnames, &message);
        }
        if let Some(problem) =
            with_reason(&[Reason::CertificateMismatch, Reason::CertificateExpired])
        {
            conditions.set(CERTIFICATE_VALID, false, problem.reason, &problem.message);
        }
        let kinds = listener
            .kinds
            .iter()
            .map(|kind| json!({"group": GROUP, "kind": kind.name()}));
        json!({
            "name": name,
            "supportedKinds": kinds.collect::<Value>(),
            "attachedRoutes": self.routes.attached_to(parent.origin.id(), name),
            "conditions": report.finish(conditions),
        })
    }
}

/// Names the listeners for which `is_invalid` holds, if there are any.
fn invalid_listeners(parent: &Parent, is_invalid: impl Fn(&Listener) -> bool) -> Option<Fault> {
    let names = Vec::from_iter(
        parent
            .listeners
            .iter()
            .filter(|it| is_invalid(it))
            .map(|it| it.name.as_str()),
    );
    (!names.is_empty()).then(|| {
        ListenersNotValid.because(format!(
            "see the status of the listeners {}",
            names.join(", ")
        ))
    })
}

/// Returns the hostname of another listener with TLS that has names in common with this one.
fn overlapping_hostname(listener: &Listener) -> Option<&String> {
    let has_tls = listener.protocol?.of_port() == ListenerProtocol::Https;
    let own = listener
        .hostname
        .as_ref()
        .filter(|_| has_tls && listener.is_served())?;
    let mut others = listener
        .hostnames_on_port
        .0
        .iter()
        .filter(|other| *other != own);
    others.find(|other| covers(other, own) || covers(own, other))
}
