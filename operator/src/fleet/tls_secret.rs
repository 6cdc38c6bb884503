//! The Secret with the certificate of a fleet's control ports.

use std::collections::BTreeMap;
use std::time::SystemTime;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::applier::{Applier, apply_failed};
use super::{Context, Owner, tls_secret_name};
use crate::resources::Problem;
use crate::rollout::controller_uid;

#[derive(Default)]
pub struct TlsSecret {
    applier: Applier,
    /// The data that was last issued. It is reused until the watch shows a valid Secret.
    issued: Option<BTreeMap<String, ByteString>>,
}

impl TlsSecret {
    /// Issues a certificate, unless the fleet has a valid one that needs no renewal yet.
    pub async fn sync(
        &mut self,
        context: &Context,
        owner: &Owner,
        live: Option<&Secret>,
    ) -> Result<(), Problem> {
        let now = SystemTime::now();
        let is_up_to_date = |data: &_| context.ca.is_up_to_date(data, &owner.name, now);
        if let Some(live) = live
            && controller_uid(&live.metadata) == owner.uid
            && live.data.as_ref().is_some_and(is_up_to_date)
        {
            self.issued = None;
            return Ok(());
        }
        let data = match self.issued.take().filter(is_up_to_date) {
            Some(data) => data,
            None => {
                tracing::debug!("issuing a certificate for the control ports");
                let issued = context.ca.issue_for_fleet(&owner.name, now);
                issued.map_err(|error| apply_failed("issue a certificate", error))?
            }
        };
        let fields = json!({"type": "kubernetes.io/tls", "data": self.issued.insert(data)});
        let desired = owner.object::<Secret>(&tls_secret_name(&owner.name), fields);
        self.applier.apply(&context.api(), &desired, live).await
    }
}
