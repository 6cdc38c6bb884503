use std::fs;

use anyhow::Result;
use rota_e2e::command::{Run, root};
use rota_protocol::yaml;
use serde_json::{Map, Value, from_value, json};

use crate::test_env::TestEnv;

#[test]
#[ignore = "needs a cluster"]
fn the_api_server_refuses_a_bad_manifest_with_the_field_and_the_reason() -> Result<()> {
    let env = TestEnv::without_backend()?;
    let cases = [
        (
            "HeaderBufferPolicy",
            "{initialSize: 8k}",
            "spec.initialSize",
            "8Ki",
        ),
        (
            "HeaderBufferPolicy",
            "{largeBuffers: {sise: 8Ki}}",
            "spec.largeBuffers.sise",
            "unknown field",
        ),
        (
            "ProxyFleet",
            "{listeners: [{name: http, port: 70000}]}",
            "spec.listeners[0].port",
            "65535",
        ),
        (
            "ProxyFleet",
            "{listeners: [{name: a, port: 80}, {name: a, port: 81}]}",
            "spec.listeners[1]",
            "Duplicate",
        ),
        (
            "ProxyFleet",
            "{listeners: [{name: a, port: 80}], workers: {pinning: Yes!}}",
            "spec.workers.pinning",
            "Auto",
        ),
        (
            "ProxyFleet",
            "{listeners: [{name: a, port: 80}], maxConnections: 0}",
            "spec.maxConnections",
            "equal to 1",
        ),
        (
            "ProxyFleet",
            "{listeners: [{name: a, port: 80, defaultCertificateRef: {namespace: a, name: b}}]}",
            "spec.listeners[0].defaultCertificateRef",
            "HTTPS",
        ),
        (
            "ProxyRoute",
            "{rules: [{pools: [{name: web}]}]}",
            "spec.fleets",
            "Required",
        ),
        (
            "ProxyRoute",
            "{fleets: [a], rules: [{respond: {}, maxBodySize: 10m}]}",
            "spec.rules[0].maxBodySize",
            "10Mi",
        ),
        (
            "RolloutPolicy",
            "{workers: {pause: soon}}",
            "spec.workers.pause",
            "30s",
        ),
        (
            "UpstreamPool",
            "{backends: [{weight: 1}]}",
            "spec.backends[0]",
            "service",
        ),
    ];
    for (kind, spec, field, reason) in cases {
        let manifest = format!(
            "---\n{{apiVersion: rota.dev/v1alpha1, kind: {kind}, metadata: {{name: bad}}, spec: \
             {spec}}}"
        );
        let refusal = env
            .command("kubectl apply --filename -")
            .input(&manifest)?
            .refusal()?;
        assert!(
            refusal.contains(field) && refusal.contains(reason),
            "{kind} {spec}: {refusal}"
        );
    }
    assert!(!env.names("rota")?.contains("bad"));
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn the_api_server_accepts_every_example() -> Result<()> {
    let env = TestEnv::without_backend()?;
    let examples = fs::read_dir(root().join("docs/examples"))?.collect::<Result<Vec<_>, _>>()?;
    assert!(!examples.is_empty());
    // The test of Gateways applies theirs, while it has their CRDs.
    for example in examples
        .iter()
        .filter(|it| !it.file_name().to_string_lossy().starts_with("gateway"))
    {
        env.command("kubectl apply --dry-run=server --validate=strict --filename")
            .arg(example.path())
            .run()?;
    }
    env.passed()
}

fn dry_run(env: &TestEnv, kind: &str, spec: &Value) -> Result<String> {
    let manifest = json!({
        "apiVersion": "rota.dev/v1alpha1",
        "kind": kind,
        "metadata": {"name": "a"},
        "spec": spec,
    });
    env.command("kubectl create --dry-run=server --output name --filename -")
        .input(&manifest.to_string())?
        .run()
}

/// The operator's own tests check the proxy against the same file.
#[test]
#[ignore = "needs a cluster"]
fn the_api_server_refuses_the_pools_listeners_and_rules_that_the_proxy_does_and_no_others()
-> Result<()> {
    let env = TestEnv::without_backend()?;
    let file = yaml::documents(include_bytes!("../../../operator/tests/specs.yaml"))?.remove(0);
    let sections = [
        ("pools", json!({"backends": [{"address": "10.0.0.7:80"}]})),
        (
            "poolReferences",
            json!({"backends": [{"address": "10.0.0.7:80"}]}),
        ),
        ("listeners", json!({"name": "egress", "port": 3128})),
        ("rules", json!({})),
        (
            "routes",
            json!({"fleets": ["edge"], "rules": [{"respond": {}}]}),
        ),
    ];
    for (section, least) in sections {
        for case in from_value::<Vec<Map<String, Value>>>(file[section].clone())? {
            let mut fields: Map<_, _> = from_value(least.clone())?;
            fields.extend(case);
            let refused: Option<String> = from_value(fields.remove("refused").into())?;
            let (kind, spec, place) = match section {
                "pools" | "poolReferences" => ("UpstreamPool", json!(fields), "spec"),
                "rules" => (
                    "ProxyRoute",
                    json!({"fleets": ["edge"], "rules": [fields]}),
                    "spec.rules[0]",
                ),
                "routes" => ("ProxyRoute", json!(fields), "spec"),
                _ => (
                    "ProxyFleet",
                    json!({"listeners": [fields]}),
                    "spec.listeners[0]",
                ),
            };
            let refused = refused
                .map(|field| format!("{}:", format!("{place}.{field}").trim_end_matches('.')));
            match (refused, dry_run(&env, kind, &spec)) {
                (None, Ok(_)) => {}
                (Some(field), Err(error)) if error.to_string().contains(&field) => {}
                (_, response) => panic!("{spec}: {response:?}"),
            }
        }
    }
    env.passed()
}

/// The API server also limits the cost of the CEL rules for one object.
#[test]
#[ignore = "needs a cluster"]
fn the_api_server_accepts_a_pool_with_the_most_backends_or_headers() -> Result<()> {
    let env = TestEnv::without_backend()?;
    for (backends, headers) in [(1024, 8), (128, 32)] {
        let headers: Map<_, _> = (0..headers)
            .map(|index| (format!("X-Header-{index}"), json!("value")))
            .collect();
        let backend = |index| {
            json!({
                "address": format!("backend-{index}.example.com:8080"),
                "setHeaders": headers,
            })
        };
        dry_run(
            &env,
            "UpstreamPool",
            &json!({"backends": (0..backends).map(backend).collect::<Value>()}),
        )?;
    }
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn the_api_server_accepts_a_route_with_the_most_rules_or_headers() -> Result<()> {
    let env = TestEnv::without_backend()?;
    for (rules, headers) in [(256, 8), (16, 64)] {
        let names: Vec<_> = (0..headers)
            .map(|index| format!("X-Header-{index}"))
            .collect();
        let values: Map<_, _> = names
            .iter()
            .map(|name| (name.clone(), json!("value")))
            .collect();
        let edits = json!({"set": values, "add": values, "remove": names});
        let rule = |index| {
            json!({
                "match": {
                    "pathPrefix": format!("/{index}"),
                    "methods": ["GET"],
                    "headers": [{"name": "A", "value": "b"}],
                },
                "pools": [{"name": "web"}],
                "rewrite": {"pathPrefix": "/", "host": "api.internal"},
                "requestHeaders": edits,
                "responseHeaders": edits,
                "maxBodySize": "10Mi",
                "allowClients": ["192.0.2.0/24"],
            })
        };
        dry_run(
            &env,
            "ProxyRoute",
            &json!({"fleets": ["edge"], "rules": (0..rules).map(rule).collect::<Value>()}),
        )?;
    }
    env.passed()
}
