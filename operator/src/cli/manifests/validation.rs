//! Validates an object as the API server would, against the schema and the CEL rules of its CRD.

use jsonschema::error::ValidationErrorKind;
use jsonschema::paths::LocationSegment;
use jsonschema::{Draft, ValidationError};
use kube::api::ObjectMeta;
use rota_protocol::decode::{FieldError, strict};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::cel_rules::CelRules;
use crate::cli::crds::Definition;
use crate::resources::{DNS_LABEL, OBJECT_NAME};

/// The top-level fields of every resource.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "decoding it is the check")]
struct Envelope<Spec> {
    api_version: String,
    kind: String,
    metadata: ObjectMeta,
    spec: Spec,
    status: Option<Value>,
}

/// Validates the objects of one kind.
pub struct Validator {
    pub definition: Definition,
    json_schema: jsonschema::Validator,
    rules: CelRules,
}

impl Validator {
    pub fn new(definition: Definition) -> anyhow::Result<Self> {
        let mut schema = definition.schema().clone();
        // A CRD leaves out the constraints that the API server puts on every object's metadata.
        schema["properties"]["metadata"] = json!({"required": ["name"], "properties": {
            "name": {"maxLength": 253, "pattern": OBJECT_NAME},
            "namespace": {"maxLength": 63, "pattern": format!("^$|{DNS_LABEL}")},
        }});
        let json_schema = jsonschema::options()
            .with_draft(Draft::Draft4)
            .build(&schema)?;
        Ok(Self {
            json_schema,
            rules: CelRules::new(definition.schema()),
            definition,
        })
    }

    /// Validates `object`, and normalizes its booleans and nulls as kubectl and the API server
    /// would.
    ///
    /// Each step runs only if the one before passed. Decoding goes first, since it finds unknown
    /// fields and has the best error messages.
    pub fn validate<Spec: DeserializeOwned>(
        &self,
        object: &mut Value,
    ) -> Result<(), Vec<FieldError>> {
        let schema = self.definition.schema();
        visit(schema, object, "", &mut |schema, value, _| {
            read_boolean(schema, value)
        });
        visit(schema, object, "", &mut drop_known_nulls);
        strict::<Envelope<Spec>>(object).map_err(|error| vec![error])?;
        drop_nulls(object);

        let mut submitted = json!({"metadata": object["metadata"], "spec": object["spec"]});
        self.check_schema(&mut submitted)?;
        self.check_rules(&mut submitted)
    }

    fn check_schema(&self, object: &mut Value) -> Result<(), Vec<FieldError>> {
        let mut errors: Vec<_> = self
            .json_schema
            .iter_errors(object)
            .map(to_field_error)
            .collect();
        visit(
            self.definition.schema(),
            object,
            "",
            &mut |schema, value, field| errors.extend(check_extensions(schema, value, field)),
        );
        if errors.is_empty() {
            Ok(())
        } else {
            Err(errors)
        }
    }

    /// Fills in the defaults, and evaluates the CEL rules.
    fn check_rules(&self, object: &mut Value) -> Result<(), Vec<FieldError>> {
        visit(
            self.definition.schema(),
            object,
            "",
            &mut |schema, value, _| add_defaults(schema, value),
        );
        let errors = self.rules.check(object);
        if errors.is_empty() {
            Ok(())
        } else {
            Err(errors)
        }
    }
}

/// Walks `value` and everything in it, and calls `callback` with the schema, value and path of
/// each.
fn visit(
    schema: &Value,
    value: &mut Value,
    field: &str,
    callback: &mut impl FnMut(&Value, &mut Value, &str),
) {
    callback(schema, value, field);
    match value {
        Value::Object(fields) => {
            for (name, inner) in fields {
                let schema = schema["properties"]
                    .get(name)
                    .unwrap_or(&schema["additionalProperties"]);
                visit(
                    schema,
                    inner,
                    format!("{field}.{name}").trim_start_matches('.'),
                    callback,
                );
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                visit(
                    &schema["items"],
                    item,
                    &format!("{field}[{index}]"),
                    callback,
                );
            }
        }
        _ => {}
    }
}

/// Removes every field that is null, which the API server treats as absent.
pub fn drop_nulls(object: &mut Value) {
    visit(&Value::Null, object, "", &mut |_, value, _| {
        if let Value::Object(fields) = value {
            fields.retain(|_, inner| !inner.is_null());
        }
    });
}

/// Removes the null fields that the schema knows. An unknown field stays even if it is null, so
/// that decoding reports it. The schema does not list the fields of `metadata`, so all of those
/// stay.
fn drop_known_nulls(schema: &Value, value: &mut Value, field: &str) {
    let Value::Object(fields) = value else { return };
    let is_known = |name: &str| {
        schema
            .get("properties")
            .is_none_or(|known| known.get(name).is_some())
    };
    fields.retain(|name, inner| !inner.is_null() || field == "metadata" || !is_known(name));
}

/// Fills in the defaults of one object.
fn add_defaults(schema: &Value, value: &mut Value) {
    let (Value::Object(fields), Value::Object(known)) = (value, &schema["properties"]) else {
        return;
    };
    for (name, default) in known
        .iter()
        .filter_map(|(name, field)| Some((name, field.get("default")?)))
    {
        fields.entry(name).or_insert_with(|| default.clone());
    }
}

/// Converts words such as `yes` and `off` in a boolean field, as kubectl's YAML 1.1 parser does.
fn read_boolean(schema: &Value, value: &mut Value) {
    match value
        .as_str()
        .filter(|_| schema["type"] == "boolean")
        .map(str::to_lowercase)
        .as_deref()
    {
        Some("y" | "yes" | "on") => *value = true.into(),
        Some("n" | "no" | "off") => *value = false.into(),
        _ => {}
    }
}

/// Checks the keywords that Kubernetes adds to JSON Schema.
fn check_extensions(schema: &Value, value: &Value, field: &str) -> Option<FieldError> {
    if schema["x-kubernetes-int-or-string"] == true && !value.is_i64() && !value.is_string() {
        return Some(FieldError::new(
            field,
            format!("must be a whole number or a string: write \"{value}\""),
        ));
    }
    schema.get("x-kubernetes-list-type")?;
    let key = schema["x-kubernetes-list-map-keys"][0].as_str();
    let keys: Vec<_> = value
        .as_array()?
        .iter()
        .map(|item| key.map_or(item, |key| &item[key]))
        .collect();
    let (index, duplicate) = keys
        .iter()
        .enumerate()
        .find(|(index, key)| keys[..*index].contains(key))?;
    Some(FieldError::new(
        format!("{field}[{index}]"),
        format!("{duplicate} is in the list twice"),
    ))
}

fn to_field_error(error: ValidationError) -> FieldError {
    let reason = match error.kind() {
        ValidationErrorKind::MaxItems { limit } => format!("must have at most {limit} entries"),
        ValidationErrorKind::MaxProperties { limit } => {
            format!("must have at most {limit} entries")
        }
        ValidationErrorKind::MaxLength { limit } => format!("must have at most {limit} characters"),
        ValidationErrorKind::MinItems { .. } | ValidationErrorKind::MinLength { .. } => {
            "must not be empty".into()
        }
        ValidationErrorKind::Pattern { pattern }
            if pattern.ends_with(DNS_LABEL) || pattern.ends_with(OBJECT_NAME) =>
        {
            format!(
                "{} is not a name: use lower-case letters, digits, and - between them",
                error.instance()
            )
        }
        _ => error.to_string(),
    };
    let segments: Vec<_> = error.instance_path().iter().collect();
    let mut field_error = FieldError::new("", reason);
    for segment in segments.into_iter().rev() {
        field_error = match segment {
            LocationSegment::Property(name) => field_error.within(name),
            LocationSegment::Index(index) => field_error.within(format_args!("[{index}]")),
        };
    }
    field_error
}
