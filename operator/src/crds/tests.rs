use super::*;

#[test]
fn the_committed_crds_are_current() {
    for folder in ["crds", "charts/rota/crds"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
        let advice = format!("{folder} is stale: run `cargo run -p rota-operator -- crds --dir {folder}`");
        assert_eq!(fs::read_dir(&path).unwrap().count(), all().len(), "{advice}");
        for definition in all() {
            let committed = fs::read_to_string(path.join(format!("{}.yaml", definition.name()))).unwrap();
            assert!(committed == definition.to_yaml().unwrap(), "{advice}");
        }
    }
}

#[test]
fn every_field_is_described_and_every_list_map_and_string_is_bounded() {
    fn check(path: &str, schema: &Value) {
        let has = |keyword| schema.get(keyword).is_some();
        let is_text = schema["type"] == "string" || has("x-kubernetes-int-or-string");
        assert!(!is_text || has("maxLength") || has("enum") || schema["format"] == "date-time", "{path}");
        for (inner, bound) in [("items", "maxItems"), ("additionalProperties", "maxProperties")] {
            if has(inner) {
                assert!(has(bound), "{path} has no {bound}");
                check(path, &schema[inner]);
            }
        }
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            assert!(field["description"].is_string(), "{path}.{name} has no description");
            check(&format!("{path}.{name}"), field);
        }
    }
    all().iter().for_each(|definition| check(definition.kind(), definition.schema()));
}

#[test]
fn only_a_crd_from_a_newer_release_is_kept() {
    assert!(install::is_newer("100.0.0"));
    for version in ["0.0.9", env!("CARGO_PKG_VERSION"), "edited"] {
        assert!(!install::is_newer(version), "{version}");
    }
}
