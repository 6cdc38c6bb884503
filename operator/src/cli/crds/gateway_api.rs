//! CRDs for the kinds of Gateway API, made from the types that Rota reads them with. They let tests
//! run without a download. They validate little, and are not meant for any other cluster.

use rota_protocol::yaml;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::clean_schema;
use crate::model::Kind;
use crate::resources::gateway_api::{
    BackendTlsSpec, ClassSpec, GatewaySpec, GrantSpec, ListenerSetSpec, RouteSpec,
};

/// Returns the CRDs as one YAML stream.
pub fn gateway_api_stand_ins() -> anyhow::Result<String> {
    let documents = Kind::GATEWAY_API.map(|kind| yaml::to_string(&definition(kind)));
    Ok(documents
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?
        .join("---\n"))
}

fn definition(kind: Kind) -> Value {
    let resource = kind.api_resource();
    let spec = match kind {
        Kind::GatewayClass => schema_of::<ClassSpec>(),
        Kind::Gateway => schema_of::<GatewaySpec>(),
        Kind::ListenerSet => schema_of::<ListenerSetSpec>(),
        Kind::ReferenceGrant => schema_of::<GrantSpec>(),
        Kind::BackendTLSPolicy => schema_of::<BackendTlsSpec>(),
        _ => schema_of::<RouteSpec>(),
    };
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = |name: &str| {
        json!({
            "name": name,
            "served": true,
            "storage": name == resource.version,
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {
                "type": "object",
                "properties": {"spec": spec, "status": status},
            }},
        })
    };
    let mut versions = vec![resource.version.as_str(), "v1"];
    versions.dedup();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{}", resource.plural, resource.group),
            "annotations": {"api-approved.kubernetes.io": "unapproved, only for Rota's tests"},
        },
        "spec": {
            "group": resource.group,
            "scope": if kind == Kind::GatewayClass { "Cluster" } else { "Namespaced" },
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": versions.into_iter().map(version).collect::<Value>(),
        },
    })
}

fn schema_of<Spec: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::openapi3();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<Spec>()
        .to_value();
    clean_schema(&mut schema, false);
    schema
}
