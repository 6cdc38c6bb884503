//! Headers that a config sets or removes.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::decode::FieldError;

/// The CRD pattern for a method or a header name: a token of RFC 9110 §5.6.2.
pub const TOKEN: &str = "^[-!#$%&'*+.^_`|~0-9A-Za-z]+$";

/// The headers that frame a message or belong to one connection. Only the proxy writes these.
pub const RESERVED_HEADERS: [&str; 7] = [
    "connection",
    "content-length",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Header values by name.
pub type Headers = BTreeMap<String, String>;

/// Changes to the headers of a request or response, applied in the order remove, set, add. Names
/// are case-insensitive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.add) || self.add.all(name, name.lowerAscii() != 'host')",
    "message": "there is only one Host: use set",
    "fieldPath": ".add",
}]))]
pub struct HeaderEdits {
    /// Headers to set, replacing any of the same name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "HeaderEdits::schema_of_map::<64>")]
    pub set: Headers,
    /// Headers to add, after any of the same name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "HeaderEdits::schema_of_map::<64>")]
    pub add: Headers,
    /// The names of headers to remove.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), inner(length(max = 256), regex(pattern = TOKEN)))]
    #[schemars(extend("x-kubernetes-validations" = removal_rules()))]
    pub remove: Vec<String>,
}

impl HeaderEdits {
    pub fn is_empty(&self) -> bool {
        self.set.is_empty() && self.add.is_empty() && self.remove.is_empty()
    }

    /// Returns the CRD schema of [`Headers`] with at most `MAX` entries. One rule compares every
    /// name with every other, so the API server's cost limit bounds `MAX`.
    pub fn schema_of_map<const MAX: usize>(_: &mut SchemaGenerator) -> Schema {
        let token = json!(TOKEN);
        let value = json!({
            "type": "string",
            "maxLength": 65_536,
            "pattern": r"^[^\x00-\x08\x0a-\x1f\x7f]*$",
        });
        let reserved = json!(RESERVED_HEADERS);
        json_schema!({
            "type": "object",
            "maxProperties": MAX,
            "additionalProperties": value,
            "x-kubernetes-validations": [
                {
                    "rule": format!("self.all(name, size(name) <= 256 && name.matches({token}))"),
                    "message": "a header's name must be 1 to 256 letters, digits and \
                                !#$%&'*+-.^_`|~",
                },
                {
                    "rule": format!("self.all(name, !(name.lowerAscii() in {reserved}))"),
                    "message": format!("only the proxy sets {}", RESERVED_HEADERS.join(", ")),
                },
                {
                    "rule": "self.all(a, self.exists_one(b, a.lowerAscii() == b.lowerAscii()))",
                    "message": "a header is set twice, in different case",
                },
            ],
        })
    }

    pub(super) fn check(&self) -> Result<(), FieldError> {
        check_headers(&self.set).map_err(|error| error.within("set"))?;
        check_headers(&self.add).map_err(|error| error.within("add"))?;
        for name in &self.remove {
            check_name(name).map_err(|error| error.within("remove"))?;
        }
        let is_host = |name: &String| name.eq_ignore_ascii_case("host");
        if self.add.keys().any(is_host) {
            return Err(FieldError::new("add", "there is only one Host: use set"));
        }
        if self.remove.iter().any(is_host) {
            return Err(FieldError::new("remove", "a request needs its Host"));
        }
        Ok(())
    }
}

fn removal_rules() -> Value {
    let kept = [&["host"][..], &RESERVED_HEADERS].concat();
    json!([{
        "rule": format!("self.all(name, !(name.lowerAscii() in {}))", json!(kept)),
        "message": format!("these cannot be removed: {}", kept.join(", ")),
    }])
}

pub(super) fn check_headers(headers: &Headers) -> Result<(), FieldError> {
    for (index, (name, value)) in headers.iter().enumerate() {
        check_name(name)?;
        if headers
            .keys()
            .take(index)
            .any(|earlier| earlier.eq_ignore_ascii_case(name))
        {
            return Err(FieldError::new(name, "this header is set twice"));
        } else if value.contains(|c: char| c.is_ascii_control() && c != '\t') {
            return Err(FieldError::new(
                name,
                "a value must not contain a line break or another control character",
            ));
        }
    }
    Ok(())
}

pub(super) fn check_name(name: &str) -> Result<(), FieldError> {
    check_token("", name)?;
    if RESERVED_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
        return Err(FieldError::new(name, "only the proxy sets this header"));
    }
    Ok(())
}

pub(super) fn check_token(field: &str, text: &str) -> Result<(), FieldError> {
    if !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
    {
        Ok(())
    } else {
        Err(FieldError::new(
            field,
            format!("{text:?} must be letters, digits and !#$%&'*+-.^_`|~"),
        ))
    }
}
