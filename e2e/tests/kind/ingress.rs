use anyhow::{Context, Result, ensure};
use hyper::Request;
use rota_e2e::client::{self, Response};
use rota_e2e::wait;
use serde_json::{Value, json};

use crate::http2::Connection;
use crate::https::{HOST, issue, put_secret};
use crate::test_env::TestEnv;

/// The example, and the Services `one`, `two` and `three` with a pod each.
struct Ingresses {
    env: TestEnv,
    /// Each pod's name and its Service.
    pods: Vec<(String, &'static str)>,
}

impl Ingresses {
    fn new() -> Result<Self> {
        let env = TestEnv::empty()?;
        env.apply(&env.example("ingress.yaml")?)?;
        let pods: Vec<_> = env
            .scale_backend(3)?
            .into_iter()
            .zip(["one", "two", "three"])
            .collect();
        for (pod, name) in &pods {
            env.kubectl(&format!("label pod {pod} service={name} --overwrite"))?;
            let spec = json!({
                "selector": {"service": name},
                "ports": [{"name": "http", "port": 80, "targetPort": 8000}],
            });
            env.apply(
                &json!({
                    "apiVersion": "v1",
                    "kind": "Service",
                    "metadata": {"name": name},
                    "spec": spec,
                })
                .to_string(),
            )?;
        }
        env.fleet().wait_until_ready()?;
        Ok(Self { env, pods })
    }

    /// Applies an Ingress. It has Rota's class unless `spec` names another.
    fn put(&self, name: &str, annotations: &[(&str, &str)], mut spec: Value) -> Result<()> {
        let annotations = annotations
            .iter()
            .map(|(name, value)| (format!("nginx.ingress.kubernetes.io/{name}"), *value));
        spec["ingressClassName"] = spec["ingressClassName"]
            .as_str()
            .unwrap_or(&self.env.fleet)
            .into();
        let metadata = json!({"name": name, "annotations": annotations.collect::<Value>()});
        let ingress = json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": metadata,
            "spec": spec,
        });
        self.env.apply(&ingress.to_string()).map(drop)
    }

    /// Returns the name of the Service that responded, or else the status.
    fn outcome(&self, response: &Response) -> String {
        let service = self
            .pods
            .iter()
            .find(|(pod, _)| response.backend("").is_ok_and(|name| name == pod));
        service
            .map_or(response.status.as_str(), |(_, service)| service)
            .into()
    }

    /// Waits until every node has that outcome for each URL, which has no scheme.
    fn expect(&self, cases: &[(impl AsRef<str>, &str)]) -> Result<()> {
        wait::until("every URL has its outcome", || {
            for (url, expected) in cases {
                for found in self
                    .env
                    .send(&get(url.as_ref())?)?
                    .iter()
                    .map(|response| self.outcome(response))
                {
                    ensure!(
                        found == *expected,
                        "{} has {found}, not {expected}",
                        url.as_ref()
                    );
                }
            }
            Ok(())
        })
    }

    fn addresses(&self, ingress: &str) -> Result<String> {
        self.env.kubectl(&format!(
            "get ingress/{ingress} --output jsonpath={{.status.loadBalancer.ingress[*].ip}}"
        ))
    }

    /// Returns the reason and the message of each warning Event of an Ingress.
    fn warnings(&self, ingress: &str) -> Result<String> {
        let uid = self.env.kubectl(&format!(
            "get ingress/{ingress} --output jsonpath={{.metadata.uid}}"
        ))?;
        let columns = "--no-headers --output custom-columns=:.reason,:.message";
        self.env.kubectl(&format!(
            "get events --field-selector type=Warning,involvedObject.uid={uid} {columns}"
        ))
    }

    fn wait_for_warning(&self, ingress: &str, reason: &str, cause: &str) -> Result<()> {
        wait::until(&format!("{ingress} has a warning"), || {
            let warnings = self.warnings(ingress)?;
            let is_wanted = |line: &str| line.starts_with(reason) && line.contains(cause);
            ensure!(warnings.lines().any(is_wanted), "{warnings}");
            Ok(())
        })
    }
}

fn get(url: &str) -> Result<Request<String>> {
    let (host, path) = url.split_at(url.find('/').context("no path")?);
    Ok(Request::get(path)
        .header("host", host)
        .body(String::new())?)
}

fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

/// Builds an Ingress rule. Each of `paths` is a path type, a path and a Service.
fn rule(host: &str, paths: &[(&str, &str, &str)]) -> Value {
    let path = |&(kind, path, service): &_| {
        json!({
            "pathType": kind,
            "path": path,
            "backend": backend(service),
        })
    };
    json!({"host": host, "http": {"paths": paths.iter().map(path).collect::<Value>()}})
}

fn whole(host: &str, service: &str) -> Value {
    rule(host, &[("Prefix", "/", service)])
}

/// The cases are those of "Ingress" in the Kubernetes documentation. As in ingress-nginx, though,
/// `/p` is redirected to a path `/p/`, and a default backend beside rules takes only their hosts.
#[test]
#[ignore = "needs a cluster"]
fn paths_and_hosts_match_as_kubernetes_documents_them() -> Result<()> {
    let cluster = Ingresses::new()?;
    let prefix = |path| ("Prefix", path, "one");
    let exact = |path| ("Exact", path, "one");
    let nested = [
        prefix("/"),
        ("Prefix", "/aaa", "two"),
        ("Prefix", "/aaa/bbb", "three"),
    ];
    let paths: [(&[_], &[_]); 11] = [
        (&[prefix("/")], &[("/", "one"), ("/any/path", "one")]),
        (
            &[exact("/foo")],
            &[
                ("/foo", "one"),
                ("/bar", "404"),
                ("/foo/", "404"),
                ("/FOO", "404"),
            ],
        ),
        (&[exact("/foo/")], &[("/foo", "301"), ("/foo/", "one")]),
        (&[prefix("/foo")], &[("/foo", "one"), ("/foo/", "one")]),
        (&[prefix("/foo/")], &[("/foo", "301"), ("/foo/", "one")]),
        (
            &[prefix("/aaa/bb")],
            &[("/aaa/bbb", "404"), ("/aaa/bb", "one")],
        ),
        (
            &[prefix("/aaa/bbb")],
            &[
                ("/aaa/bbb/", "one"),
                ("/aaa/bbb/ccc", "one"),
                ("/aaa/bbbxyz", "404"),
            ],
        ),
        (&[prefix("/aaa/bbb/")], &[("/aaa/bbb", "301")]),
        (
            &nested,
            &[("/aaa/ccc", "two"), ("/aaa/bbb", "three"), ("/ccc", "one")],
        ),
        (
            &[prefix("/foo"), ("Exact", "/foo", "two")],
            &[("/foo", "two"), ("/foo/bar", "one")],
        ),
        (
            &[("ImplementationSpecific", "/foo", "one")],
            &[("/foo/bar", "one"), ("/foobar", "404")],
        ),
    ];
    let mut rules = Vec::new();
    let mut cases = Vec::new();
    for (index, (paths, requests)) in paths.into_iter().enumerate() {
        rules.push(rule(&format!("{index}.paths.test"), paths));
        cases.extend(
            requests
                .iter()
                .map(|(path, outcome)| (format!("{index}.paths.test{path}"), *outcome)),
        );
    }
    cluster.put("paths", &[], json!({"rules": rules}))?;
    cluster.expect(&cases)?;

    cluster.put(
        "hosts",
        &[],
        json!({"rules": [whole("*.foo.com", "one"), whole("own.foo.com", "two")]}),
    )?;
    let wildcard = [
        ("bar.foo.com/", "one"),
        ("own.foo.com/", "two"),
        ("baz.bar.foo.com/", "404"),
        ("foo.com/", "404"),
    ];
    cluster.expect(&wildcard)?;

    let rules = [
        whole("first.bar.com", "one"),
        whole("second.bar.com", "two"),
        whole("", "three"),
    ];
    cluster.put("hosts", &[], json!({"rules": rules}))?;
    cluster.expect(&[
        ("first.bar.com/", "one"),
        ("second.bar.com/", "two"),
        ("127.0.0.1/", "three"),
    ])?;

    let rules = [rule("foo.bar.com", &[prefix("/aaa")])];
    cluster.put(
        "hosts",
        &[],
        json!({"defaultBackend": backend("two"), "rules": rules}),
    )?;
    cluster.expect(&[
        ("foo.bar.com/aaa", "one"),
        ("foo.bar.com/ccc", "two"),
        ("other.test/", "404"),
    ])?;
    cluster.env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn an_ingress_gets_addresses_and_warnings_and_one_of_another_class_is_left_alone() -> Result<()> {
    let cluster = Ingresses::new()?;
    let env = &cluster.env;
    env.apply(
        "---\n{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: \
        other}, spec: {controller: example.com/other}}",
    )?;
    let theirs = json!({"ingressClassName": "other", "rules": [whole("theirs.test", "one")]});
    cluster.put("theirs", &[("auth-type", "basic")], theirs)?;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
    env.patch("ingress/theirs --subresource status", &status)?;
    let before = env.get("ingress/theirs")?;

    cluster.put(
        "open",
        &[("ssl-ciphers", "ALL")],
        json!({"rules": [whole("ours.test", "one")]}),
    )?;
    cluster.put(
        "guarded",
        &[("auth-type", "basic")],
        json!({"rules": [rule("ours.test", &[("Prefix", "/admin", "two")])]}),
    )?;
    cluster.expect(&[
        ("ours.test/", "one"),
        ("ours.test/admin", "503"),
        ("theirs.test/", "404"),
    ])?;
    let address = env.fleet().status()?["addresses"][0].take();
    wait::until_true("the Ingress has the fleet's address", || {
        Ok(cluster.addresses("open")? == address)
    })?;
    cluster.wait_for_warning("open", "UnsupportedAnnotation", "ssl-ciphers")?;
    cluster.wait_for_warning("guarded", "NotServed", "auth-type")?;

    cluster.put(
        "open",
        &[],
        json!({"ingressClassName": "other", "rules": [whole("ours.test", "one")]}),
    )?;
    cluster.expect(&[("ours.test/", "404")])?;
    wait::until_true("the address is taken back", || {
        Ok(cluster.addresses("open")?.is_empty())
    })?;
    assert_eq!(env.get("ingress/theirs")?, before);
    assert_eq!(cluster.warnings("theirs")?, "");
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn an_ingress_says_when_its_backend_is_missing_or_wrong_and_when_its_class_is_deleted() -> Result<()>
{
    let cluster = Ingresses::new()?;
    let env = &cluster.env;
    let port =
        |target: Value| json!({"ports": [{"name": "http", "port": 80, "targetPort": target}]});
    for (service, spec) in [
        ("one", json!({"selector": {"service": "none"}})),
        ("two", port(json!("typo"))),
        ("three", port(json!(8001))),
    ] {
        env.patch(&format!("service/{service}"), &json!({"spec": spec}))?;
        let rules = [whole(&format!("{service}.test"), service)];
        cluster.put(service, &[], json!({"rules": rules}))?;
    }
    cluster.expect(&[("three.test/", "502")])?;
    cluster.wait_for_warning("three", "Unreachable", "targetPort")?;
    cluster.wait_for_warning("two", "PortNotFound", "typo")?;
    cluster.wait_for_warning("one", "NoEndpoints", "no Service has a ready endpoint")?;

    assert_ne!(cluster.addresses("one")?, "");
    env.kubectl(&format!("delete ingressclass/{}", env.fleet))?;
    cluster.wait_for_warning("one", "NotServed", "has been deleted")?;
    wait::until_true("the address is taken back", || {
        Ok(cluster.addresses("one")?.is_empty())
    })?;
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn annotations_rewrite_redirect_limit_and_split() -> Result<()> {
    let cluster = Ingresses::new()?;
    let send = |request| client::send(cluster.env.addresses[0], request);
    let one = |host| json!({"rules": [whole(host, "one")]});
    cluster.put(
        "moved",
        &[("permanent-redirect", "https://new.test/here")],
        one("moved.test"),
    )?;
    cluster.put(
        "inside",
        &[("whitelist-source-range", "192.0.2.0/24")],
        one("inside.test"),
    )?;
    cluster.put("stable", &[("proxy-body-size", "1k")], one("app.test"))?;
    let canary = |weight| {
        let annotations = [
            ("canary", "true"),
            ("canary-weight", weight),
            ("canary-by-header", "x-canary"),
        ];
        cluster.put(
            "canary",
            &annotations,
            json!({"rules": [whole("app.test", "two")]}),
        )
    };
    canary("100")?;
    cluster.expect(&[
        ("moved.test/", "301"),
        ("inside.test/", "403"),
        ("app.test/", "two"),
    ])?;

    assert_eq!(
        send(get("shop.example.com/api/items?page=2")?)?.header("x-target")?,
        "/items?page=2"
    );
    assert_eq!(
        send(get("moved.test/there")?)?.header("location")?,
        "https://new.test/here"
    );
    assert_eq!(
        send(
            Request::post("/")
                .header("host", "app.test")
                .body("x".repeat(1025))?
        )?
        .status,
        413
    );
    let with_header = |value| {
        let request = Request::get("/")
            .header("host", "app.test")
            .header("x-canary", value)
            .body(String::new())?;
        anyhow::Ok(cluster.outcome(&send(request)?))
    };
    assert_eq!(with_header("never")?, "one");
    canary("0")?;
    cluster.expect(&[("app.test/", "one")])?;
    assert_eq!(with_header("always")?, "two");
    cluster.env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn ingresses_of_one_host_merge_and_a_challenge_is_not_redirected_to_https() -> Result<()> {
    let cluster = Ingresses::new()?;
    let env = &cluster.env;
    let issued = issue()?;
    put_secret(env, "shop-tls", &issued, &issued)?;
    let rules = [rule(
        HOST,
        &[("Prefix", "/v1", "one"), ("Prefix", "/", "two")],
    )];
    cluster.put(
        "shop",
        &[],
        json!({"tls": [{"hosts": [HOST], "secretName": "shop-tls"}], "rules": rules}),
    )?;
    let challenge = "/.well-known/acme-challenge/x";
    cluster.put(
        "solver",
        &[],
        json!({"rules": [rule(HOST, &[("Exact", challenge, "three")])]}),
    )?;
    cluster.expect(&[
        (format!("{HOST}/v1"), "308"),
        (format!("{HOST}{challenge}"), "three"),
    ])?;

    // HTTPS takes the one port that the cluster publishes.
    env.fleet()
        .edit(json!({"listeners": [{"name": "https", "protocol": "HTTPS", "port": 8080}]}))?;
    env.fleet().wait_until_ready()?;
    let mut connection = wait::until("HTTPS is served", || {
        Connection::open(env.addresses[0], HOST, issued.cert.der())
    })?;
    for (path, service) in [
        ("/v1", "one"),
        ("/v1/items", "one"),
        ("/v11", "two"),
        (challenge, "three"),
    ] {
        assert_eq!(cluster.outcome(&connection.get(path)?), service, "{path}");
    }
    env.passed()
}
