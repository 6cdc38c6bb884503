//! Evaluates the CEL rules of a CRD.
//!
//! kube's own validator compiles the regex of a `matches` call anew for each value, which is most
//! of the time that `render` would take. So this runs the programs that kube has compiled, with a
//! `matches` that keeps its regexes.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use kube::core::cel::cel::extractors::This;
use kube::core::cel::cel::{Context, ExecutionError, Value as CelValue};
use kube::core::cel::{CompiledSchema, KubeCelExt, compile_schema};
use regex::Regex;
use rota_protocol::decode::FieldError;
use serde_json::Value;

pub struct CelRules {
    schema: CompiledSchema,
    functions: Context<'static>,
}

impl CelRules {
    pub fn new(schema: &Value) -> Self {
        let mut functions = Context::default().with_all();
        let regexes = Mutex::new(BTreeMap::new());
        let matches = move |This(text): This<Arc<String>>, pattern: Arc<String>| {
            let mut regexes = regexes.lock().unwrap_or_else(PoisonError::into_inner);
            let regex = regexes
                .entry(pattern)
                .or_insert_with_key(|pattern| Regex::new(pattern));
            match regex {
                Ok(regex) => Ok(regex.is_match(&text)),
                Err(error) => Err(ExecutionError::function_error("matches", error)),
            }
        };
        functions.add_function("matches", matches);
        Self {
            schema: compile_schema(schema),
            functions,
        }
    }

    /// Returns an error for each rule that a new `object` breaks. It must have its defaults.
    pub fn check(&self, object: &Value) -> Vec<FieldError> {
        let mut errors = Vec::new();
        self.visit(&self.schema, object, "", &mut errors);
        errors
    }

    fn visit(
        &self,
        schema: &CompiledSchema,
        value: &Value,
        field: &str,
        errors: &mut Vec<FieldError>,
    ) {
        if !schema.validations.is_empty() {
            self.evaluate(schema, value, field, errors);
        }
        if let Value::Object(fields) = value {
            for (name, inner) in fields {
                let additional = schema.additional_properties.as_deref();
                if let Some(schema) = schema.properties.get(name).or(additional) {
                    let field = format!("{field}.{name}");
                    self.visit(schema, inner, field.trim_start_matches('.'), errors);
                }
            }
        } else if let (Value::Array(items), Some(schema)) = (value, &schema.items) {
            for (index, item) in items.iter().enumerate() {
                self.visit(schema, item, &format!("{field}[{index}]"), errors);
            }
        }
    }

    /// Evaluates the rules of `value` itself.
    fn evaluate(
        &self,
        schema: &CompiledSchema,
        value: &Value,
        field: &str,
        errors: &mut Vec<FieldError>,
    ) {
        let mut scope = self.functions.new_inner_scope();
        scope.add_variable_from_value("self", to_cel(value));
        for compiled in &schema.validations {
            let compiled = match compiled {
                // Such a rule compares with the stored object, and there is none.
                Ok(compiled) if compiled.is_transition_rule => continue,
                Ok(compiled) => compiled,
                Err(error) => {
                    errors.push(FieldError::new(field, error.to_string()));
                    continue;
                }
            };
            let rule = &compiled.rule;
            let reason = match compiled.program.execute(&scope) {
                Ok(CelValue::Bool(true)) => continue,
                Ok(_) => rule.message.as_ref().unwrap_or(&rule.rule).clone(),
                Err(error) => format!("cannot evaluate {}: {error}", rule.rule),
            };
            let path = rule.field_path.as_deref().unwrap_or_default();
            errors.push(FieldError::new(format!("{field}{path}"), reason));
        }
    }
}

/// A whole number becomes CEL's `int`, as in the API server.
fn to_cel(value: &Value) -> CelValue {
    match value {
        Value::Null => CelValue::Null,
        Value::Bool(value) => CelValue::Bool(*value),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => CelValue::Int(whole),
            None => CelValue::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => CelValue::String(Arc::new(text.clone())),
        Value::Array(items) => CelValue::List(Arc::new(items.iter().map(to_cel).collect())),
        Value::Object(fields) => {
            let fields = fields.iter();
            let fields = fields.map(|(name, value)| (name.clone(), to_cel(value)));
            fields.collect::<HashMap<_, _>>().into()
        }
    }
}
