//! Reads Secrets and ConfigMaps. A malformed one is an error only if something refers to it, since
//! a folder of manifests often has encrypted or templated ones.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::validation::drop_nulls;
use crate::model::{DataObject, TlsSecret};

pub fn config_map(object: &Value) -> DataObject {
    decode::<ConfigMap>(object, ["binaryData", "data"])
        .map_or_else(DataObject::Unreadable, DataObject::from)
}

/// Reads a Secret in both ways that it can be used: as a CA bundle, and as a certificate with its
/// key.
pub fn secret(object: &Value) -> (DataObject, TlsSecret) {
    let secret = decode::<Secret>(object, ["data", "stringData"]);
    let certificate = secret
        .clone()
        .map_or_else(|reason| TlsSecret(Err(reason)), TlsSecret::from);
    (
        secret.map_or_else(DataObject::Unreadable, DataObject::from),
        certificate,
    )
}

/// Decodes the two data fields of a Secret or ConfigMap: one in base64, and one in plain text. The
/// error does not include serde's message, which would quote the secret value.
fn decode<K: DeserializeOwned>(object: &Value, [base64, plain]: [&str; 2]) -> Result<K, String> {
    let mut content = json!({base64: object[base64], plain: object[plain]});
    drop_nulls(&mut content);
    // The API server skips line breaks in base64.
    if let Some(Value::Object(entries)) = content.get_mut(base64) {
        for value in entries.values_mut() {
            if let Value::String(text) = value {
                text.retain(|c| !matches!(c, '\r' | '\n'));
            }
        }
    }
    serde_path_to_error::deserialize(&content).map_err(|error| {
        format!(
            "{} is malformed: {base64} is a map of base64, and {plain} a map of strings",
            error.path()
        )
    })
}
