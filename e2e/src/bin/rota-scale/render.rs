//! What `rota-operator render` takes for many routes, and makes of a tenant's costly objects.

use std::process::Output;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rcgen::{CertificateParams, KeyPair, PKCS_RSA_SHA256};
use rota_e2e::api;
use rota_e2e::command::{Run, command};
use rota_protocol::boot_parts::PartIndex;
use rota_protocol::config::Document;
use rota_protocol::control::PublishedConfig;
use rota_protocol::yaml;
use serde_json::{Value, json};

/// This keeps each namespace within the default limits.
const ROUTES_PER_NAMESPACE: usize = 1000;
/// Making an RSA key is slow. A key comes round again too seldom for compression to notice.
const RSA_KEYS: usize = 32;

pub fn of_many_routes(count: usize) -> Result<()> {
    let address = |index| format!("10.{}.{}.1:80", index / 256, index % 256);
    let sites = (0..count).flat_map(|index| site(index, &address(index)));
    let (output, elapsed) = render(sites)?;
    ensure!(config_in(&output)?["routes"][count - 1].is_object());
    let each = elapsed / count as u32;
    println!("render of {count} routes with a pool each: {elapsed:.1?}, {each:.0?} a route");
    Ok(())
}

pub fn of_costly_tenants() -> Result<()> {
    let rule = |index| {
        let pattern = format!("/a{index}(/[a-z0-9_-]{{1,255}}){{1,20}}");
        json!({"match": {"pathRegex": pattern}, "respond": {}})
    };
    let (output, elapsed) = render([route(0, (0..256).map(rule).collect())])?;
    ensure!(count_errors(&output, "regexMemory") == 1);
    println!("a route of 256 large regexes is refused after {elapsed:.1?}");

    let [mut pool, to_pool] = site(0, "10.0.0.1:80");
    pool["spec"]["connections"] = json!({"min": 20_000, "max": 20_000});
    pool["spec"]["retries"] = json!({"replayBuffer": "1Gi"});
    let config = config_in(&render([pool, to_pool])?.0)?;
    let pool = &config["pools"]["team0/site0"];
    println!(
        "a pool that asks for 20000 warm connections and a replay buffer of 1Gi gets {} and {}",
        pool["connections"]["min"], pool["retries"]["replayBuffer"]
    );

    let rules = json!([{"respond": {"body": "x".repeat(512 << 10)}}]);
    let indexes = (0..9).flat_map(|namespace| (namespace * ROUTES_PER_NAMESPACE..).take(15));
    let (output, elapsed) = render(indexes.map(|index| route(index, rules.clone())))?;
    let left_out = count_errors(&output, "that a pod accepts");
    println!("nine namespaces of 7.5 MiB: {left_out} of 135 routes left out, after {elapsed:.1?}");
    Ok(())
}

/// Prints how many Secrets the boot config takes with so many RSA certificates.
pub fn of_many_certificates(count: usize) -> Result<()> {
    let keys = (0..RSA_KEYS).map(|_| KeyPair::generate_for(&PKCS_RSA_SHA256));
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    let mut objects = Vec::new();
    for (index, key) in (0..count).zip(keys.iter().cycle()) {
        let name = format!("certificate{index:06}");
        let issued = CertificateParams::new([host(index)])?.self_signed(key)?;
        let entries = json!({"tls.crt": issued.pem(), "tls.key": key.serialize_pem()});
        let fields = json!({"stringData": entries});
        objects.push(api::object(
            "v1",
            "Secret",
            &namespace(index),
            &name,
            fields,
        ));
        let mut route = route(index, json!([{"respond": {}}]));
        route["spec"]["tls"] = json!({"secretRef": {"name": name}});
        objects.push(route);
    }
    let published = PublishedConfig {
        revision: String::new(),
        config: Document::of(&config_in(&render(objects)?.0)?),
    };
    let started = Instant::now();
    let (_, parts) = PartIndex::split(published)?;
    let mebibytes = parts.values().map(Vec::len).sum::<usize>() as f64 / f64::from(1 << 20);
    println!(
        "boot config with {count} RSA certificates: {mebibytes:.1} MiB in {} parts, packed in {:.1?}",
        parts.len(),
        started.elapsed()
    );
    Ok(())
}

/// Returns a pool with one address, and a route to it.
pub fn site(index: usize, address: &str) -> [Value; 2] {
    let spec = json!({"backends": [{"address": address}]});
    let rules = json!([{"pools": [{"name": format!("site{index}")}]}]);
    [resource("UpstreamPool", index, spec), route(index, rules)]
}

pub fn host(index: usize) -> String {
    format!("site{index}.test")
}

fn namespace(index: usize) -> String {
    format!("team{}", index / ROUTES_PER_NAMESPACE)
}

fn route(index: usize, rules: Value) -> Value {
    let spec = json!({"fleets": ["edge"], "hosts": [host(index)], "rules": rules});
    resource("ProxyRoute", index, spec)
}

fn resource(kind: &str, index: usize, spec: Value) -> Value {
    let name = format!("site{index}");
    let fields = json!({"spec": spec});
    api::object("rota.dev/v1alpha1", kind, &namespace(index), &name, fields)
}

/// Renders the objects from YAML, with a fleet that has default settings.
pub fn render(objects: impl IntoIterator<Item = Value>) -> Result<(Output, Duration)> {
    let mut text = "---\n{apiVersion: rota.dev/v1alpha1, kind: ProxyFleet, metadata: {name: edge},
        spec: {listeners: [{name: http, port: 8080}, {name: https, port: 8443, protocol: HTTPS}]}}\n"
        .to_owned();
    for object in objects {
        text.push_str("---\n");
        text.push_str(&yaml::to_string(&object)?);
    }
    let mut render = command("rota-operator render --filename -");
    render.input(&text)?;
    let started = Instant::now();
    Ok((render.output()?, started.elapsed()))
}

pub fn config_in(output: &Output) -> Result<Value> {
    let config = yaml::documents(&output.stdout)?.pop();
    config.with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

fn count_errors(output: &Output, text: &str) -> usize {
    let errors = String::from_utf8_lossy(&output.stderr);
    errors.lines().filter(|line| line.contains(text)).count()
}
