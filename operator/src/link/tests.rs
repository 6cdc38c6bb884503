use std::convert::Infallible;
use std::sync::Mutex;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rota_protocol::config::Config;
use rota_protocol::control::{CONFIG_PATH, ENDPOINTS_PATH, UPGRADE_PATH};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::ca::tests::{acceptor, new_ca};
use super::*;
use crate::rollout::Connection;

/// The name under which a PATCH of the config is recorded. Other writes are recorded by path.
const PATCH: &str = "a config patch";

/// A fake supervisor that accepts any config, and records each write.
#[derive(Default)]
struct Supervisor {
    revision: String,
    writes: Vec<(String, Value)>,
    refuses_patches: bool,
    /// The config level. Release 0.1.0 reports none.
    level: Option<u8>,
}

async fn respond(
    request: Request<Incoming>,
    supervisor: Arc<Mutex<Supervisor>>,
) -> Result<Response<String>, Infallible> {
    let path = request.uri().path().to_owned();
    let path = if request.method() == "PATCH" {
        PATCH.to_owned()
    } else {
        path
    };
    let body =
        serde_json::from_slice::<Value>(&request.into_body().collect().await.unwrap().to_bytes());
    let mut supervisor = supervisor.lock().unwrap();
    if let Ok(body) = body {
        supervisor.writes.push((path.clone(), body.clone()));
        if path == PATCH && supervisor.refuses_patches {
            return Ok(Response::builder()
                .status(422)
                .body("it does not fit".into())
                .unwrap());
        }
        if [PATCH, ENDPOINTS_PATH].contains(&&*path) && body["base"] != supervisor.revision {
            return Ok(Response::builder().status(409).body(String::new()).unwrap());
        }
        match body["revision"].as_str() {
            Some(revision) => supervisor.revision = revision.into(),
            // The only other write is the request to downgrade.
            None => supervisor.level = Some(1),
        }
    }
    let release = "0".repeat(64);
    let mut status = json!({
        "pid": 1, "release": release, "bootRelease": release,
        "ready": !supervisor.writes.is_empty(), "configRevision": supervisor.revision,
        "desiredWorkers": 0, "workers": [],
    });
    if let Some(level) = supervisor.level {
        status["configLevel"] = level.into();
        status["stagedLevels"] = json!({release: level});
    }
    Ok(Response::new(status.to_string()))
}

/// Serves the fake supervisor with the certificate of `fleet`, to clients of the same CA.
async fn serve(ca: &ControlCa, fleet: &str, supervisor: Arc<Mutex<Supervisor>>) -> SocketAddr {
    let acceptor = acceptor(ca, fleet);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(stream).await else {
                continue;
            };
            let service = service_fn(|request| respond(request, supervisor.clone()));
            let _ = http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service)
                .await;
        }
    });
    address
}

fn snapshot(port: u16, endpoint: &str) -> Arc<Snapshot> {
    let endpoints = json!({"moving": [{"address": endpoint}], "still": []});
    let config = json!({"listeners": [{"name": "http", "port": port}], "endpoints": endpoints});
    Arc::new(Snapshot::new(Config::read(&config).unwrap()))
}

/// Opens a link of the fleet `edge` to a pod of `fleet` that has started with the current config.
async fn link_to(
    fleet: &str,
) -> (
    Link,
    watch::Sender<Option<Arc<Snapshot>>>,
    Arc<Mutex<Supervisor>>,
) {
    let ca = new_ca();
    let first = snapshot(80, "10.0.0.1:80");
    let supervisor = Arc::new(Mutex::new(Supervisor {
        revision: first.revision.clone(),
        ..Supervisor::default()
    }));
    let address = serve(&ca, fleet, supervisor.clone()).await;
    let (configs, config) = watch::channel(Some(first));
    let context = LinkContext {
        fleet: "edge".into(),
        ca,
        config,
        report_changed: Arc::default(),
    };
    (Link::open(address, context), configs, supervisor)
}

/// Publishes `config`, and waits until the pod has it.
async fn publish(
    link: &mut Link,
    configs: &watch::Sender<Option<Arc<Snapshot>>>,
    config: Arc<Snapshot>,
) {
    let revision = config.revision.clone();
    configs.send_replace(Some(config));
    let has_config = |report: &PodReport| {
        report
            .status()
            .is_some_and(|status| status.config_revision == revision)
    };
    link.report.wait_for(has_config).await.unwrap();
}

#[tokio::test]
async fn a_new_pod_gets_the_whole_config_and_then_only_what_changes() {
    let (mut link, configs, supervisor) = link_to("edge").await;
    let mut writes_for = async |config: Arc<Snapshot>| {
        publish(&mut link, &configs, config).await;
        let writes = supervisor.lock().unwrap().writes.clone();
        supervisor.lock().unwrap().writes.clear();
        writes.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()
    };
    assert_eq!(
        writes_for(snapshot(80, "10.0.0.1:80")).await.0,
        [CONFIG_PATH]
    );

    let (paths, bodies) = writes_for(snapshot(80, "10.0.0.2:80")).await;
    assert_eq!(paths, [ENDPOINTS_PATH]);
    assert_eq!(
        bodies[0]["endpoints"],
        json!({"moving": [{"address": "10.0.0.2:80"}]})
    );

    assert_eq!(
        writes_for(snapshot(81, "10.0.0.2:80")).await.0,
        [CONFIG_PATH]
    );

    supervisor.lock().unwrap().revision = "from before a restart".into();
    assert_eq!(
        writes_for(snapshot(81, "10.0.0.3:80")).await.0,
        [ENDPOINTS_PATH, CONFIG_PATH]
    );

    let with_routes = |names: &[&str]| {
        let route = |name| serde_json::from_value(json!({"name": name, "rules": []})).unwrap();
        let routes = names.iter().map(route).collect();
        Arc::new(Snapshot::new(Config {
            routes,
            ..snapshot(81, "10.0.0.3:80").config.decode()
        }))
    };
    assert_eq!(writes_for(with_routes(&["a", "b", "c"])).await.0, [PATCH]);
    let body = writes_for(with_routes(&["a", "new", "c"]))
        .await
        .1
        .remove(0);
    assert_eq!(
        body["routes"],
        json!({"start": 1, "removed": 1, "added": [{"name": "new", "rules": []}]})
    );
    assert_eq!([&body["pools"], &body["endpoints"]], [&json!({}); 2]);

    supervisor.lock().unwrap().refuses_patches = true;
    assert_eq!(
        writes_for(with_routes(&["a"])).await.0,
        [PATCH, CONFIG_PATH]
    );
}

#[tokio::test]
async fn a_pod_of_this_release_gets_a_change_of_endpoints_as_a_patch() {
    let (mut link, configs, supervisor) = link_to("edge").await;
    supervisor.lock().unwrap().level = Some(2);
    for endpoint in ["10.0.0.2:80", "10.0.0.3:80"] {
        publish(&mut link, &configs, snapshot(80, endpoint)).await;
    }
    let (path, body) = supervisor.lock().unwrap().writes.pop().unwrap();
    assert_eq!(path, PATCH);
    assert_eq!(
        body["routes"],
        json!({"start": 0, "removed": 0, "added": []})
    );
    assert_eq!(body["pools"], json!({}));
    assert_eq!(
        body["endpoints"],
        json!({"moving": [{"address": "10.0.0.3:80"}]})
    );
}

#[tokio::test]
async fn a_changed_certificate_is_sent_alone_unless_the_pod_needs_the_whole_config() {
    let with_certificates = |certificates: Value| {
        Arc::new(Snapshot::new(Config {
            certificates: serde_json::from_value(certificates).unwrap(),
            ..snapshot(80, "10.0.0.1:80").config.decode()
        }))
    };
    let [old, new] = ["old", "new"].map(|text| json!({"chain": text, "key": text}));
    for level in [None, Some(1), Some(2)] {
        let (mut link, configs, supervisor) = link_to("edge").await;
        supervisor.lock().unwrap().level = level;
        let before = json!({"kept": old, "renewed": old, "removed": old});
        let after = json!({"kept": old, "renewed": new});
        for certificates in [&before, &after] {
            publish(&mut link, &configs, with_certificates(certificates.clone())).await;
        }
        let writes = supervisor.lock().unwrap().writes.clone();
        let (path, body) = writes.last().unwrap();
        if level == Some(2) {
            assert_eq!(path, PATCH);
            assert_eq!(
                body["certificates"],
                json!({"renewed": new, "removed": null})
            );
        } else {
            assert!(writes.iter().all(|(path, _)| path == CONFIG_PATH));
            assert_eq!(body["config"]["certificates"], after);
        }
    }
}

#[tokio::test]
async fn a_pod_gets_a_config_that_its_release_can_read_also_before_a_downgrade() {
    let (mut link, configs, supervisor) = link_to("edge").await;
    let with_rule = |rule: Value| {
        let routes = vec![serde_json::from_value(json!({"name": "web", "rules": [rule]})).unwrap()];
        Arc::new(Snapshot::new(Config {
            routes,
            ..snapshot(80, "10.0.0.1:80").config.decode()
        }))
    };
    let old = with_rule(json!({}));
    let new = with_rule(json!({"bufferRequestBody": true}));
    let serves = |config: &Snapshot| {
        let revision = config.revision.clone();
        move |report: &PodReport| {
            report
                .status()
                .is_some_and(|status| status.config_revision == revision)
        }
    };
    configs.send_replace(Some(new.clone()));
    link.report.wait_for(serves(&old)).await.unwrap();

    supervisor.lock().unwrap().level = Some(2);
    link.refresh_status();
    link.report.wait_for(serves(&new)).await.unwrap();

    supervisor.lock().unwrap().writes.clear();
    link.request_upgrade(Upgrade {
        id: "back".into(),
        release: "1".repeat(64).try_into().unwrap(),
        hold_after: None,
    });
    link.report.wait_for(serves(&old)).await.unwrap();
    let paths: Vec<_> = supervisor
        .lock()
        .unwrap()
        .writes
        .iter()
        .map(|(path, _)| path.clone())
        .collect();
    assert_eq!(paths, [PATCH, UPGRADE_PATH]);
}

#[tokio::test]
async fn a_pod_of_another_fleet_is_sent_nothing() {
    let (mut link, _configs, supervisor) = link_to("other").await;
    let report = link
        .report
        .wait_for(|report| report.connection != Connection::Pending)
        .await
        .unwrap();
    assert!(
        matches!(
            &report.connection,
            Connection::Lost(error) if error.contains("not valid for name")
        ),
        "{:?}",
        *report
    );
    assert_eq!(supervisor.lock().unwrap().writes, []);
}
