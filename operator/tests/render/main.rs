//! `rota-operator render`, through the real binary.

#![expect(
    clippy::unwrap_used,
    reason = "a failure in a test's helper is a failure of the test"
)]

mod gateway;
mod migrate;
mod migration;
mod policies;
mod tls;

use std::fs;
use std::io::{Seek, Write};
use std::process::{Command, Output};

use rota_protocol::config::Config;
use rota_protocol::yaml;
use serde_json::{Value, json};

const SITE: &str = include_str!("site.yaml");
const CONFIG: &str = include_str!("config.yaml");

/// Runs `render` in a folder with these files, and with the first of them as its standard input.
fn run(files: &[(&str, &[u8])], arguments: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), content).unwrap();
    }
    let mut input = tempfile::tempfile().unwrap();
    input
        .write_all(files[0].1)
        .and_then(|()| input.rewind())
        .unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_rota-operator"));
    command
        .arg("render")
        .args(arguments.split(' '))
        .current_dir(&folder)
        .stdin(input)
        .output()
        .unwrap()
}

fn render(manifests: &str) -> Output {
    run(&[("site.yaml", manifests.as_bytes())], "-f site.yaml")
}

fn edited(from: &str, to: &str) -> String {
    assert!(SITE.contains(from), "{from}");
    SITE.replacen(from, to, 1)
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[track_caller]
fn assert_renders_the_site(output: &Output) {
    assert_eq!(
        (
            text(&output.stderr),
            text(&output.stdout),
            output.status.code()
        ),
        ("", CONFIG, Some(0))
    );
}

#[track_caller]
fn assert_fails_with(output: &Output, expected: &str) {
    assert!(
        text(&output.stderr).contains(expected),
        "expected {expected:?} in: {}",
        text(&output.stderr)
    );
    assert_eq!((text(&output.stdout), output.status.code()), ("", Some(1)));
}

#[test]
fn the_output_is_a_config_that_the_proxy_reads() {
    assert_renders_the_site(&render(SITE));
    Config::read(&yaml::documents(CONFIG.as_bytes()).unwrap()[0]).unwrap();
}

#[test]
fn a_capped_setting_is_a_warning_and_a_route_over_a_limit_is_an_error() {
    let greedy = "  connections: {min: 20000, max: 20000}\n  backends:";
    let output = render(&edited("  backends:", greedy));
    let warning = "warning: site.yaml: UpstreamPool default/web: spec.connections.min: lowered to \
                   2048 in the ProxyFleet edge, whose spec.namespaceLimits.warmConnections";
    assert!(text(&output.stderr).starts_with(warning), "{output:?}");
    assert!(text(&output.stdout).contains("min: 2048\n"), "{output:?}");

    let manifests = edited("paused: false", "namespaceLimits: {regexMemory: 64Ki}")
        .replace("pathPrefix: /api", "pathRegex: '(/[a-z]{1,255}){1,20}'");
    assert_fails_with(
        &render(&manifests),
        "error: site.yaml: ProxyRoute default/shop: spec: left out of the ProxyFleet edge, where \
         the path regexes of the namespace default may take 64Ki once compiled",
    );
}

#[test]
fn a_fleets_detail_of_metrics_reaches_its_config() {
    let output = render(&edited("paused: false", "metrics: {detail: Namespace}"));
    assert!(text(&output.stdout).contains("metrics:\n  detail: Namespace\n"));
}

#[test]
fn manifests_as_people_save_them_render_the_same() {
    let objects = yaml::documents(SITE.as_bytes()).unwrap();
    let mut exported = objects.clone();
    for object in &mut exported {
        object["metadata"]["namespace"] = "default".into();
        object["metadata"]["resourceVersion"] = "7".into();
        object["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
        object["metadata"]["managedFields"] =
            json!([{"manager": "kubectl", "fieldsV1": {"f:spec": {}}}]);
        object["status"] = json!({"observedGeneration": -1, "novelty": true});
    }
    let forms: [Vec<u8>; 11] = [
        edited("port: 8080", "port: 8080.0").into(),
        format!("---\n# nothing\n---\n{SITE}\n---\n...\n").into(),
        format!("\u{feff}{}", SITE.replace('\n', "\r\n")).into(),
        format!("\u{feff}{SITE}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        SITE.rsplit("---\n")
            .collect::<Vec<_>>()
            .join("---\n")
            .into(),
        format!("{SITE}---\n{SITE}").into(),
        SITE.replace("---\n", "---\n\u{feff}").into(),
        edited("paused: false", "paused: no\n  image:").into(),
        objects
            .iter()
            .map(Value::to_string)
            .collect::<String>()
            .into(),
        format!(
            "{:#}",
            json!({"apiVersion": "v1", "kind": "List", "items": objects})
        )
        .into(),
        yaml::to_string(&json!({"apiVersion": "v1", "kind": "List", "items": exported}))
            .unwrap()
            .into(),
    ];
    for form in forms {
        assert_renders_the_site(&run(&[("site", &form)], "-f -"));
    }
}

#[test]
fn folders_and_several_paths_are_read_together() {
    let (first, rest) = SITE.split_once("---\n").unwrap();
    let files = [
        ("a/fleet.YML", first.as_bytes()),
        ("a/b/rest.yaml", rest.as_bytes()),
        ("a/README.md", b"{"),
        ("a/.x.yaml", b"{"),
    ];
    for arguments in ["-f a", "-f a/b a/fleet.YML", "-f - -f a/b/rest.yaml"] {
        assert_renders_the_site(&run(&files, arguments));
    }
    assert_fails_with(
        &run(&files, "-f a -f nowhere"),
        "error: nowhere: No such file",
    );
}

#[test]
fn an_error_names_the_file_the_object_the_field_and_the_reason() {
    let listener = "- {name: http, port: 8080}";
    let cases = [
        (
            "listeners:",
            "listners:",
            "ProxyFleet edge: spec.listners: unknown field",
        ),
        (
            "name: edge",
            "name: edge\n  lables: {}",
            "ProxyFleet edge: metadata.lables: unknown field",
        ),
        (
            "paused: false",
            "bogus:",
            "ProxyFleet edge: spec.bogus: unknown field",
        ),
        (
            "port: 8080",
            "port: 8080, bogus: null",
            "ProxyFleet edge: spec.listeners[0].bogus: unknown field",
        ),
        (
            "name: edge",
            "name: edge\n  lables:",
            "ProxyFleet edge: metadata.lables: unknown field",
        ),
        (
            "kind: ProxyFleet",
            "kind: ProxyFleet\nbogus:",
            "ProxyFleet edge: bogus: unknown field",
        ),
        (
            "name: edge",
            "name: Edge",
            "ProxyFleet Edge: metadata.name: \"Edge\" is not a name",
        ),
        (
            "name: edge",
            "name: e.dge",
            "ProxyFleet e.dge: metadata.name must have at most 40 characters and no dot",
        ),
        (
            "port: 8080",
            "port: 0",
            "ProxyFleet edge: spec.listeners[0].port: must be from 1 to 65535, not 0",
        ),
        (
            "port: 8080",
            "port: 9091",
            "ProxyFleet edge: spec.listeners: a listener's port is one of spec.ports",
        ),
        (
            listener,
            "[{name: a, port: 1}, {name: a, port: 2}]",
            "ProxyFleet edge: spec.listeners[1]: \"a\" is in the",
        ),
        (
            listener,
            "[{name: a, port: 1}, {name: b, port: 1}]",
            "ProxyFleet edge: spec.listeners: two listeners have",
        ),
        (
            listener,
            "[]",
            "ProxyFleet edge: spec.listeners: must not be empty",
        ),
        (
            "paused: false",
            "pod: {resources: {limits: {cpu: 0.5}}}",
            "ProxyFleet edge: spec.pod.resources.limits.cpu:",
        ),
        (
            "Policy: sso",
            "Policy: ss",
            "ProxyFleet edge: spec.headerBufferPolicy: there is no HeaderBufferPolicy \"ss\"",
        ),
        (
            "4096",
            "8k",
            "HeaderBufferPolicy sso: spec.initialSize: \"8k\" can mean powers of 1000 or of 1024: \
             write 8Ki",
        ),
        (
            "1m30s",
            "90",
            "RolloutPolicy careful: spec.workers.pause: \"90\" is not a duration",
        ),
        (
            "10%",
            "0%",
            "RolloutPolicy careful: spec.nodes.maxConcurrent: must be a number from 1",
        ),
        (
            "weight: 2",
            "service: {name: a, port: 1}",
            "UpstreamPool default/web: spec.backends[1]: set exactly one",
        ),
        (
            "10.0.0.9:8080",
            "10.0.0.999:80",
            "UpstreamPool default/web: spec.backends[1].address: must be an IP",
        ),
        (
            "port: 80}",
            "port: 8000}",
            "UpstreamPool default/web: spec.backends[0].service.port: the Service default/web",
        ),
        (
            "[shop.example.com]",
            "[Shop.com]",
            "ProxyRoute default/shop: spec.hosts[0]: must be a lower-case host",
        ),
        (
            "/api",
            "/a/../b",
            "ProxyRoute default/shop: spec.rules[0].match.pathPrefix: must not contain //",
        ),
        (
            "[{name: web}]",
            "[{name: wbe}]",
            "ProxyRoute default/shop: spec.rules[0].pools[0].name: there is no Upstream",
        ),
        (
            "pathPrefix: /api",
            "pathRegex: /(",
            "ProxyRoute default/shop: spec.rules[0].match.pathRegex: \"/(\" is not",
        ),
        (
            "[edge]",
            "[egde]",
            "ProxyRoute default/shop: spec.fleets[0]: there is no ProxyFleet \"egde\"",
        ),
        (
            "name: rest",
            "name: shop",
            "ProxyRoute default/shop: site.yaml defines it too, and differently",
        ),
        (
            "kind: ProxyRoute",
            "kind: ProxyRoutes",
            "ProxyRoutes default/shop: kind: rota.dev has no such kind",
        ),
        (
            "v1alpha1",
            "v1",
            "ProxyFleet edge: apiVersion: must be rota.dev/v1alpha1, not rota.dev/v1",
        ),
        (
            "kind: ConfigMap",
            "",
            "object 9: apiVersion and kind are required",
        ),
        (
            "  name: edge",
            "\tname: edge",
            "line 5 is indented with a tab",
        ),
        (
            "{count: 2}",
            "{count: 2",
            "did not find expected ',' or '}' at line 11",
        ),
    ];
    for (from, to, expected) in cases {
        assert_fails_with(
            &render(&edited(from, to)),
            &format!("error: site.yaml: {expected}"),
        );
    }
}

#[test]
fn what_is_only_absent_from_the_files_or_will_not_be_dialled_is_a_warning() {
    let cases = [
        (
            "kind: Service",
            "kind: Other",
            "spec.backends[0].service.name: there is no Service default/web",
        ),
        (
            "10.0.0.9",
            "127.0.0.1",
            "spec.backends[1]: the fleet edge will not dial 127.0.0.1:8080",
        ),
    ];
    for (from, to, expected) in cases {
        let output = render(&edited(from, to));
        let expected = format!("warning: site.yaml: UpstreamPool default/web: {expected}");
        assert!(
            text(&output.stderr).starts_with(&expected),
            "{}",
            text(&output.stderr)
        );
        assert!(output.status.success());
        Config::read(&yaml::documents(&output.stdout).unwrap()[0]).unwrap();
    }
}

#[test]
fn every_example_renders_a_config_that_the_proxy_reads() {
    let examples: Vec<_> = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples"))
        .unwrap()
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        let path = example.unwrap().path();
        let mut manifests = fs::read_to_string(&path).unwrap();
        if manifests.contains("gateway.networking.k8s.io") {
            manifests = gateway::with_what_it_assumes(&manifests);
        }
        let output = render(&manifests);
        assert!(
            output.status.success(),
            "{}: {}",
            path.display(),
            text(&output.stderr)
        );
        Config::read(&yaml::documents(&output.stdout).unwrap()[0]).unwrap();
    }
}

#[test]
fn one_of_several_fleets_has_to_be_chosen() {
    let other = SITE
        .split("---\n")
        .next()
        .unwrap()
        .replace("name: edge", "name: inner");
    let files = [
        ("site.yaml", SITE.as_bytes()),
        ("inner.yaml", other.as_bytes()),
    ];
    assert_renders_the_site(&run(&files, "-f . --fleet edge"));
    assert_fails_with(
        &run(&files, "-f ."),
        "choose a ProxyFleet with --fleet: edge, inner",
    );
    assert_fails_with(
        &run(&files, "-f . --fleet outer"),
        "no ProxyFleet \"outer\", only edge, inner",
    );
    assert_fails_with(&render("# nothing\n"), "the manifests have no ProxyFleet");
}

#[test]
fn route_namespaces_are_checked_against_the_namespaces_in_the_files() {
    let site = "---
{apiVersion: rota.dev/v1alpha1, kind: ProxyFleet, metadata: {name: edge},
 spec: {listeners: [{name: http, port: 8080}], routeNamespaces: {matchLabels: {edge: open}}}}
---
{apiVersion: rota.dev/v1alpha1, kind: ProxyRoute, metadata: {name: ping, namespace: shop},
 spec: {fleets: [edge], rules: [{respond: {}}]}}
";
    let with_label = |value| {
        let metadata = json!({"name": "shop", "labels": {"edge": value}});
        render(&format!(
            "{site}---\n{}",
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        ))
    };
    let open = with_label("open");
    assert_eq!(
        (text(&open.stderr), text(&open.stdout).contains("shop/ping")),
        ("", true)
    );
    assert_fails_with(
        &with_label("shut"),
        "ProxyRoute shop/ping: spec.fleets: the ProxyFleet edge does not take",
    );

    let unknown = render(site);
    assert!(unknown.status.success() && !text(&unknown.stdout).contains("shop/ping"));
    assert!(
        text(&unknown.stderr).ends_with("add the Namespace shop to the files if it has labels\n")
    );
}

#[test]
fn yaml_whose_aliases_expand_to_gigabytes_is_refused() {
    let manifest = format!(
        "a: &a [{}]\nb: [{}]\n",
        "1,".repeat(5000),
        "*a,".repeat(10_000)
    );
    assert_fails_with(&render(&manifest), "more than the limit of 32 MiB");
}

#[test]
fn a_route_query_among_the_manifests_changes_nothing() {
    let query = "{apiVersion: rota.dev/v1alpha1, kind: RouteQuery, metadata: {name: q}, \
                 spec: {fleet: edge, url: 'http://a.test/'}}";
    let output = render(&format!("{SITE}\n---\n{query}"));
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout, render(SITE).stdout);
}
