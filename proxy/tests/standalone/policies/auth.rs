use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rota_protocol::config::{Config, ConfigLevel, Lower, Withheld};
use rota_protocol::control::UpgradePhase;
use rota_protocol::release::Release;
use serde_json::json;

use super::{asking, request_with};
use crate::harness::{Backend, Ca, Gate, H2, Load, Proxy, SWITCH, UPGRADE, merged, released};

fn service() -> Backend {
    Backend::script(|peer| {
        loop {
            let status = if peer.read()?.header("deny").is_some() {
                403
            } else {
                200
            };
            peer.write(format!(
                "HTTP/1.1 {status} -\r\nX-User: ann\r\nContent-Length: 0\r\n\r\n"
            ))?;
        }
    })
}

#[test]
fn the_service_is_asked_on_one_kept_connection_and_its_loss_closes_the_rule() {
    let (backend, service) = (Backend::echo(), service());
    let proxy = Proxy::to(backend.address, asking(&service, json!({})));
    let client = H2::connect(proxy.address);
    for _ in 0..5 {
        let seen = client
            .send("POST /", &[("x-user", "root")], b"data")
            .unwrap();
        assert!(seen.text().contains("X-User: ann") && !seen.text().contains("root"));
    }
    assert_eq!(service.accepted(), 1);
    drop(service);
    assert_eq!(client.get("/").status, 500);
}

#[test]
fn a_client_cannot_send_the_services_headers_as_trailers_or_choose_its_path() {
    let backend = Backend::script(|peer| {
        peer.read_head()?;
        let mut body = Vec::new();
        while !body.ends_with(b"\r\n\r\n") {
            body.extend(peer.read_bytes(1)?);
        }
        peer.respond(body)
    });
    let service = service();
    let changes = json!({"rule": {"externalAuth": {"path": "/check/$arg_tenant"}}});
    let proxy = Proxy::to(backend.address, asking(&service, changes));
    let request =
        request_with("Transfer-Encoding: chunked") + "1\r\na\r\n0\r\nX-User: root\r\n\r\n";
    assert_eq!(proxy.connect().send(request).text(), "1\r\na\r\n0\r\n\r\n");
    assert_eq!(proxy.get("/?tenant=../healthz").status(), 500);
}

#[test]
fn the_body_of_a_refused_request_is_not_taken_for_the_next_one() {
    let (backend, service) = (Backend::echo(), service());
    let proxy = Proxy::to(backend.address, asking(&service, json!({})));
    let hidden = request_with("X: y");
    let mut client = proxy.connect();
    let request = request_with(&format!("Deny: 1\r\nContent-Length: {}", hidden.len())) + &hidden;
    assert_eq!(client.send(request).status(), 403);
    assert!(!client.has_input_within(Duration::from_millis(200)));
    assert_eq!(backend.accepted(), 0);
}

#[test]
fn a_websocket_is_checked_too() {
    let backend = Backend::script(|peer| peer.read().and_then(|_| peer.write(SWITCH)));
    let service = service();
    let proxy = Proxy::to(backend.address, asking(&service, json!({})));
    assert_eq!(
        proxy
            .connect()
            .send(UPGRADE.replace("Host", "Deny: 1\r\nHost"))
            .status(),
        403
    );
    assert_eq!(proxy.connect().send(UPGRADE).status(), 101);
}

#[test]
fn a_request_that_waits_for_the_service_outlasts_an_upgrade() {
    let gate = Gate::default();
    let (backend, service) = (Backend::named("web"), gate.backend("auth"));
    let proxy = Proxy::to(
        backend.address,
        asking(
            &service,
            json!({"rule": {"externalAuth": {"path": "/hold"}}}),
        ),
    );
    let mut client = proxy.begin("/");
    gate.wait_for(1);
    let release = proxy.stage("new");
    proxy.begin_upgrade(&release, None);
    proxy.wait_for_drain();
    assert_eq!(backend.accepted(), 0);
    gate.open();
    assert_eq!(client.read().unwrap().text(), "web");
    proxy.request_upgrade(&release, None, UpgradePhase::Complete);
    assert_eq!(client.get("/").text(), "web");
}

#[test]
fn upgrades_lose_nothing_under_load_with_every_policy() {
    let (backend, service, mirror) = (Backend::echo(), service(), Backend::named("mirror"));
    let rule = json!({
        "limits": {"rates": [{"requests": 100_000, "burst": 100_000}], "concurrency": {"max": 100}},
        "cors": {"allowOrigins": ["*"]},
        "affinity": {"cookie": "pod"},
        "headerRules": {"response": [{"name": "X-Host", "value": "$host"}]},
        "mirrors": [{"pool": "mirror"}],
    });
    let pools = json!({"mirror": {"backends": [{"address": mirror.address}]}});
    let proxy = Proxy::to(
        backend.address,
        asking(
            &service,
            json!({"workers": {"count": 2}, "rule": rule, "pools": pools}),
        ),
    );
    let mut load = Load::start(proxy.address);
    let client = H2::connect(proxy.address);
    load.add(move || {
        let reply = client.get("/");
        assert!(reply.text().contains("X-User: ann") && reply.headers.contains_key("x-host"));
    });
    for name in ["second", "third"] {
        load.wait_for_responses();
        proxy.upgrade_to(name);
    }
    load.finish();
    assert!(mirror.accepted() > 0);
}

#[test]
fn a_slow_hash_holds_up_no_other_request() {
    let backend = Backend::named("web");
    let slow = "$2y$14$eKyEmIqHws0BwzqI2AUQLe406Kl8ZOc4rG/dQw63tiTq17/Qf4MNG";
    let guarded = json!({"pools": [{"name": "web"}], "basicAuth": {"users": {"ann": slow}}});
    let open = json!({"match": {"path": "/open"}, "pools": [{"name": "web"}]});
    let proxy = Proxy::to(
        backend.address,
        json!({"routes": [{"name": "web", "rules": [guarded, open]}]}),
    );
    let mut waiting = proxy.begin_with(&request_with("Authorization: Basic YW5uOnB3"));
    assert_eq!(proxy.get("/open").text(), "web");
    assert!(!waiting.has_input_within(Duration::from_millis(1)));
}

#[test]
fn a_rollback_to_the_last_release_closes_each_guarded_rule_and_opens_none() {
    let Some(released) = released() else { return };
    let (backend, service) = (Backend::named("web"), service());
    let guards = [
        json!({"basicAuth": {"users": {"ann": "{PLAIN}pw"}}}),
        json!({"externalAuth": {"pool": "auth", "path": "/"}}),
        json!({"denyClients": ["127.0.0.0/8"]}),
        json!({"limits": {"rates": [{"requests": 1, "burst": 0}]}}),
        json!({"headerRules": {"request": [{"name": "X-User"}]}}),
        json!({"match": {"pathRegex": "/(?!public).*"}, "headerRules": {"request": [{"name": "X-User"}]}}),
    ];
    let web = json!({"pools": [{"name": "web"}]});
    let mut routes = Vec::from_iter(guards.iter().enumerate().map(|(index, guard)| {
        let guarded = merged(json!({"match": {"pathRegex": "/in"}, "pools": web["pools"]}), guard.clone());
        json!({"name": format!("h{index}"), "hosts": [format!("h{index}")], "rules": [guarded, web]})
    }));
    let tls = json!({"redirect": false, "clientCertificates": {"ca": Ca::new().pem()}});
    routes.push(json!({"name": "h6", "hosts": ["h6"], "tls": tls, "rules": [web]}));
    routes.push(json!({"name": "open", "rules": [web]}));
    let pools = json!({"auth": {"backends": [{"address": service.address}]}});
    let mut proxy = Proxy::to(backend.address, json!({"routes": routes, "pools": pools}));
    let assert_closed = |proxy: &Proxy| {
        for index in 0..=guards.len() {
            let request = format!("GET /in HTTP/1.1\r\nHost: h{index}\r\n\r\n");
            assert_eq!(proxy.connect().send(request).status(), 503, "h{index}");
        }
        assert_eq!(proxy.get("/").text(), "web");
    };

    // A supervisor never gives the release what it cannot read, so the operator lowers it first.
    assert!(
        proxy
            .upgrade(Path::new(released))
            .unwrap_err()
            .contains("too old for the config")
    );
    let mut config = Config::read(&proxy.config).unwrap();
    config.lower(ConfigLevel::FIRST, &mut Withheld::default());
    proxy.config = json!(config);
    proxy.reload(json!({}));
    assert_closed(&proxy);
    let old = Release::of(File::open(released).unwrap()).unwrap();
    proxy.request_upgrade(&old, None, UpgradePhase::Complete);
    proxy.assert_all_run(1, &old);
    assert_closed(&proxy);
}
