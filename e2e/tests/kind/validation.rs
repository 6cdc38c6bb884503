use std::fs;

use anyhow::Result;
use rota_e2e::command::{Run, root};

use crate::site::Site;

#[test]
#[ignore = "needs a cluster"]
fn the_api_server_refuses_a_bad_manifest_with_the_field_and_the_reason() -> Result<()> {
    let site = Site::empty()?;
    let cases = [
        ("HeaderBufferPolicy", "{initialSize: 8k}", "spec.initialSize", "8Ki"),
        ("HeaderBufferPolicy", "{largeBuffers: {sise: 8Ki}}", "spec.largeBuffers.sise", "unknown field"),
        ("ProxyFleet", "{listeners: [{name: http, port: 70000}]}", "spec.listeners[0].port", "65535"),
        ("ProxyFleet", "{listeners: [{name: a, port: 80}, {name: a, port: 81}]}", "spec.listeners[1]", "Duplicate"),
        ("ProxyFleet", "{listeners: [{name: a, port: 80}], workers: {pinning: Yes!}}", "spec.workers.pinning", "Auto"),
        ("ProxyRoute", "{rules: [{pools: [{name: web}]}]}", "spec.fleets", "Required"),
        ("RolloutPolicy", "{workers: {pause: soon}}", "spec.workers.pause", "30s"),
        ("UpstreamPool", "{backends: [{weight: 1}]}", "spec.backends[0]", "service"),
    ];
    for (kind, spec, field, reason) in cases {
        let manifest =
            format!("---\n{{apiVersion: rota.dev/v1alpha1, kind: {kind}, metadata: {{name: bad}}, spec: {spec}}}");
        let refusal = site.command("kubectl apply --filename -").input(&manifest)?.refusal()?;
        assert!(refusal.contains(field) && refusal.contains(reason), "{kind} {spec}: {refusal}");
    }
    assert!(site.names("rota --all-namespaces")?.is_empty());
    Ok(())
}

#[test]
#[ignore = "needs a cluster"]
fn the_api_server_accepts_every_example() -> Result<()> {
    let site = Site::empty()?;
    let examples = fs::read_dir(root().join("docs/examples"))?.collect::<Result<Vec<_>, _>>()?;
    assert!(!examples.is_empty());
    for example in examples {
        site.command("kubectl apply --dry-run=server --validate=strict --filename").arg(example.path()).run()?;
    }
    Ok(())
}
